"""Make the README's picture: the top of a results folder's report.

    python scripts/report_picture.py results docs/report.png

It needs Playwright, Pillow and Chromium.
"""

import io
import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

WIDTH = 1280
ROWS = 7
MOST_BYTES = 250_000


def main(folder: Path, out: Path) -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 1400}, device_scale_factor=1.5)
        page.goto((folder / "report.html").resolve().as_uri())
        last_row = page.locator("table").first.locator("tbody tr").all()[:ROWS][-1].bounding_box()
        assert last_row is not None
        height = last_row["y"] + last_row["height"]
        picture = page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH, "height": height})
    image = Image.open(io.BytesIO(picture)).convert("RGB")
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(out, optimize=True)
    size = out.stat().st_size
    if size >= MOST_BYTES:
        sys.exit(f"{out} is {size:,} bytes, and must be under {MOST_BYTES:,}. Lower ROWS.")
    print(f"Wrote {out}: {size // 1000} kB.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
