"""The interaction and layout of the pages, in Chromium."""

import pytest

import affybench
from affybench.results.storage import save_results
from tests.synthetic_results import (
    SPECIAL_CHARACTER_NAMES,
    create_assessment,
    create_benchmark_result,
    create_dataset_result,
    create_mixed_status_result,
    create_special_names_result,
)

PHONE_VIEWPORT = {"width": 360, "height": 700}
# An A4 page within its margins.
A4_VIEWPORT = {"width": 703, "height": 1000}


@pytest.fixture(scope="module")
def browser(program):
    sync_api = pytest.importorskip("playwright.sync_api")
    with sync_api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def open_page(browser):
    """Yield a function that opens a file. Fail on any script error or network request."""
    page, errors = browser.new_page(has_touch=True), []
    page.set_default_timeout(20_000)
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on(
        "request", lambda request: request.url.startswith("file:") or errors.append(request.url)
    )

    def open_file(path, fragment=""):
        page.goto(path.as_uri() + fragment)
        return page

    yield open_file
    page.close()
    assert not errors


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    real = create_special_names_result().datasets[0]
    real.name, real.simulated = "real", False
    real.entries["good"] = create_dataset_result(
        {"good": create_assessment(detection=0.1)}
    ).entries["good"]
    real.published = {"=1+1": {"afp": 1226.0}}
    directory = tmp_path_factory.mktemp("results")
    save_results(
        create_benchmark_result(create_mixed_status_result().datasets[0], real, controls=["truth"]),
        directory,
    )
    return affybench.report(directory, reference="poor")


@pytest.fixture
def page(open_page, report):
    return open_page(report)


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    """The pages of a small sweep, whose report has a reference and long names."""
    directory = tmp_path_factory.mktemp("sweep")
    steps = {"background": "none", "normalise": ["constant", "none"], "correct": "subtract-mm"}
    affybench.sweep(
        ["sim-hgu95a", "sim-dense"],
        **steps,
        summary="average-difference",
        quick=True,
        out=directory,
    )
    return directory


def get_ranked_methods(page):
    return page.locator(".ranking:visible tbody th[scope=row]").all_inner_texts()


def get_open_dataset(page):
    return page.locator(".dataset:visible").get_attribute("id")


def get_legend_methods(page, figure):
    return page.locator(f"[data-figure={figure}] .legend [data-method]:visible").all_inner_texts()


def is_on_screen(page, selector):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    box = page.locator(selector).bounding_box()
    return box is not None and 0 <= box["y"] < page.viewport_size["height"]


def find_overflowing(page, selector):
    return page.evaluate(
        """(selector) => [...document.querySelectorAll(selector)]
            .filter((each) => each.getBoundingClientRect().right > innerWidth + 0.5)
            .map((each) => each.id || each.textContent.slice(0, 60))""",
        selector,
    )


def test_report_opens_at_the_verdict(page):
    assert is_on_screen(page, "#verdict-1 .answer")
    assert "cannot tell it from twin" in page.inner_text("#verdict-2 .answer")
    assert "About good." in page.inner_text("#grid-2")


def test_sorting_keeps_groups_apart_and_survives_a_reload(page):
    initial_order = ["good", "twin", "poor", "flat", "truth", "pooled"]
    assert get_ranked_methods(page) == initial_order
    page.click("#data-toy--ranking >> text=Signal slope")
    assert get_ranked_methods(page) == ["poor", "good", "twin", "flat", "truth", "pooled"]
    page.click("#data-toy--ranking >> text=Signal slope")
    page.reload()
    assert get_ranked_methods(page)[2] == "poor"
    page.go_back()
    assert get_ranked_methods(page)[0] == "poor"
    page.go_back()
    assert get_ranked_methods(page) == initial_order


def test_one_set_of_switches_serves_every_figure_and_survives_a_reload(page):
    page.get_by_role("button", name="None").click()
    for name in ("good", "_a"):
        page.get_by_role("checkbox", name=name, exact=True).check()
    page.reload()
    assert get_legend_methods(page, "roc_all") == ["good"]
    assert page.locator("[data-figure=roc_all] g[data-method]:visible").count() == 1
    assert page.locator("[data-figure=ma] div[data-method]:visible").count() == 1
    names = page.locator("[data-figure=accuracy_precision] .label:visible")
    assert names.all_text_contents() == ["good"]

    page.click(".tabs >> text=real")
    assert page.locator(".switches").count() == 1
    assert (
        sorted(get_legend_methods(page, "roc_all"))
        == sorted(names.all_text_contents())
        == ["_a", "good"]
    )
    page.get_by_role("button", name="Reset").click()
    assert "show=" not in page.url


def test_initially_selected_methods_have_distinct_colours(page):
    colours = page.eval_on_selector_all(
        ".switches label:has(:checked) path", "all => all.map(each => each.getAttribute('stroke'))"
    )
    assert len(colours) == len(set(colours)) == 7
    assert page.get_by_role("checkbox", name="poor").is_checked()


def test_back_and_forward_show_the_data_set_that_was_open(page):
    page.click(".tabs >> text=real")
    page.click("header a[href='#methods']")
    page.click(".tabs a:first-child")
    opened = [get_open_dataset(page)]
    for step in (page.go_back, page.go_back, page.go_back, page.go_forward):
        step()
        opened.append(get_open_dataset(page))
    assert opened == ["data-toy", "data-real", "data-real", "data-toy", "data-real"]


def test_every_figure_can_be_linked(page, open_page, report):
    assert page.locator("figure").count() == page.locator("figure[id] .anchor").count() > 0
    page.goto("about:blank")
    open_page(report, "#data-real--ma")
    assert get_open_dataset(page) == "data-real"
    assert is_on_screen(page, "#data-real--ma")
    # A link to a figure whose methods are all off switches them on.
    open_page(report, "?show=_a#data-toy--roc_all")
    assert "good" in get_legend_methods(page, "roc_all")


def test_term_definition_opens_by_touch_and_by_keyboard(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.locator("#data-toy a.term", has_text="nulls").first.tap()
    assert "known not to change" in page.inner_text(".meaning")
    assert is_on_screen(page, ".meaning")
    assert not find_overflowing(page, ".meaning")
    page.keyboard.press("Escape")
    assert page.locator(".meaning").is_hidden()
    page.locator("#verdict-2 .answer a.term", has_text="twin").press("Enter")
    assert page.inner_text(".meaning") == "twin About twin."
    assert "Meaning of signal_slope." in page.inner_text("#data-toy")


def test_names_are_escaped_and_page_fits_a_phone(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.click(".tabs >> text=real")
    assert get_ranked_methods(page)[:4] == SPECIAL_CHARACTER_NAMES[::-1]
    assert set(SPECIAL_CHARACTER_NAMES) <= set(
        page.locator("#data-real .plot .label").all_text_contents()
    )
    assert "1226" in page.inner_text(".published")
    assert not find_overflowing(page, ".switches label, .legend span, .plot")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]


def test_only_simulated_figures_have_the_badge(page):
    figures = page.locator("#data-toy [data-figure]").all_text_contents()
    assert ["simulated" in text for text in figures] == [True] * 4
    assert "simulated" not in page.text_content("#data-real")


def test_probe_set_name_links_to_its_chart(open_page, sweep_directory):
    page = open_page(sweep_directory / "report.html")
    link = page.locator(".case[open]:visible tbody a").nth(3)
    name = link.inner_text()
    link.click()
    figure = page.locator(".probes figure:visible")
    assert figure.locator("figcaption b").inner_text().split()[0] == name
    assert is_on_screen(page, ".probes figure:visible figcaption")
    compared = page.inner_text(".case[open]:visible summary b")
    assert set(figure.locator(".legend span:visible").all_inner_texts()) == {
        *(compared, "rma", "one probe, raw")
    }


def test_link_to_a_probe_set_chart_opens_a_plotted_method(open_page, sweep_directory):
    page = open_page(sweep_directory / "report.html")
    fragment = page.evaluate(
        """() => [...document.querySelectorAll(".probes figure")].find((figure) => {
            const why = figure.closest(".why");
            const draws = (each) =>
                figure.querySelector(`[data-method="${each.dataset.compared}"]`);
            const cases = [...why.querySelectorAll(".case")];
            return !draws(cases[0]) && cases.some(draws);
        }).id"""
    )
    page.goto(f"{page.url}#{fragment}")
    page.reload()
    page.wait_for_function("document.querySelectorAll('.case[open]').length > 2")
    drawn = set(page.locator(f"#{fragment} .legend span:visible").all_inner_texts())
    assert drawn - {"rma", "one probe, raw"}


def test_print_layout_has_every_table_and_legend(open_page, sweep_directory):
    page = open_page(sweep_directory / "report.html")
    page.set_viewport_size(A4_VIEWPORT)
    page.emulate_media(media="print")
    assert page.locator(".dataset:visible").count() == 2
    scores = page.locator("table[id*=--table-]")
    assert scores.count() == page.locator("table[id*=--table-]:visible").count() > 10
    assert not find_overflowing(page, "table, .plot")
    figures = page.locator("figure:visible")
    assert figures.count() == page.locator("figure:has(.legend span:visible):visible").count() > 10


def test_sweep_page_reports_a_losing_winner_and_fits_a_phone(open_page, sweep_directory):
    page = open_page(sweep_directory / "sweep.html")
    assert page.inner_text(".answer").endswith("It lost to rma on sim-dense. Keep rma.")
    assert "Even there it is behind rma." in page.inner_text(".answer")
    assert page.locator("thead th", has_text="summary").count() == 0
    page.set_viewport_size(PHONE_VIEWPORT)
    assert not find_overflowing(page, "#all tbody td:nth-child(-n+3)")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]
    page.set_viewport_size(A4_VIEWPORT)
    page.emulate_media(media="print")
    assert not find_overflowing(page, "table, .plot")
