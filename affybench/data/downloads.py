"""Resumable downloads. A file enters the cache only when it is complete and valid."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit
lazy import ssl
lazy from urllib.request import url2pathname

lazy import requests
lazy import urllib3
lazy from filelock import FileLock

from affybench.data.packages import Package, get_package
from affybench.formats import limits
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.errors import DiagnosticException, InputError
from affybench.runtime.config import track_progress
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.paths import get_cache_directory

DOWNLOAD_FAILED = DiagnosticType(
    "download_failed",
    Severity.ERROR,
    "{file} could not be downloaded.{failures}\n"
    "Try again, set AFFYBENCH_MIRROR, or download manually into {directory}:{manual_urls}",
)
WRONG_CHECKSUM = DiagnosticType(
    "wrong_checksum", Severity.ERROR, "wrong checksum (its md5 is {actual}, not {expected})"
)
WEB_PAGE = DiagnosticType(
    "web_page_received",
    Severity.ERROR,
    "the server sent a web page instead of the file, such as a browser check or a proxy's login",
)

# The delay before each further attempt at the URLs whose failure was transient.
_RETRY_DELAYS_SECONDS: tuple[float, ...] = (0.5, 2.0)
_HTML_START = re.compile(rb"(?is)(\xef\xbb\xbf)?\s*(<\?xml.*?>\s*)?<(!doctype html|!--|html|head)")

# Raises InputError if the file is invalid.
type Validator = Callable[[Path], object]

DOWNLOAD_STARTED = DiagnosticType("download_started", Severity.INFO, "Downloading {file}.")
DOWNLOAD_RESUMED = DiagnosticType(
    "download_resumed", Severity.INFO, "Resuming the download of {file} at byte {offset:,}."
)
NOT_FOUND = DiagnosticType("not_found", Severity.ERROR, "{reason}")
HTTP_ERROR = DiagnosticType("http_error", Severity.ERROR, "{status} {reason}")
REQUEST_FAILED = DiagnosticType("request_failed", Severity.ERROR, "{exception}")
CONNECTION_FAILED = DiagnosticType(
    "connection_failed", Severity.ERROR, "the connection failed or timed out"
)
INVALID_CERTIFICATE = DiagnosticType(
    "invalid_certificate", Severity.ERROR, "the server's certificate could not be verified"
)
INCOMPLETE_RESPONSE = DiagnosticType(
    "incomplete_response", Severity.ERROR, "the response ended before the file was complete"
)
INVALID_RANGE = DiagnosticType(
    "invalid_range", Severity.ERROR, "the server did not send the requested byte range"
)
TOO_LARGE = DiagnosticType(
    "download_too_large", Severity.ERROR, "the file exceeds the limit of {limit:,} bytes"
)

# The connect and read timeouts.
_TIMEOUT_SECONDS = (10, 30)
# The limits on the number and the duration of waits for a Retry-After header.
_RETRY_AFTER_COUNT = 3
_RETRY_AFTER_MAX_SECONDS = 120
# A server that limits its request rate may answer 403 instead of 429.
_TRANSIENT_STATUSES = (403, 408, 429, 500, 502, 503, 504)


class DownloadError(InputError):
    """No URL served the file.

    The detail ``causes`` has the code of each URL's failure. ``is_absent`` is true if every server
    reported that it has no such file.
    """

    def __init__(self, message: Diagnostic | str, is_absent: bool = False) -> None:
        super().__init__(message)
        self.is_absent = is_absent


def fetch_package(name: str, related_packages: Iterable[str] = ()) -> Path:
    """Return the path of the package ``name`` in the cache, downloading it if necessary.

    The same job may require ``related_packages``, so an error lists their URLs too.
    """
    required = get_package(name)
    uncached = [
        other
        for other in map(get_package, related_packages)
        if not _get_cache_path(other).is_file()
    ]
    return download_file(
        required.get_urls(),
        _get_cache_path(required),
        md5=required.md5,
        related_urls=[other.get_urls()[0] for other in uncached],
    )


def _get_cache_path(entry: Package) -> Path:
    return get_cache_directory() / "downloads" / entry.file_name


def reject_web_page(path: Path) -> None:
    """Raise ``InputError`` if ``path`` is HTML, which a server may send with status 200."""
    with path.open("rb") as stream:
        reject_html(stream.read(1024))


def reject_html(first_bytes: bytes) -> None:
    if _HTML_START.match(first_bytes):
        raise InputError(WEB_PAGE())


def download_file(
    urls: Sequence[str],
    target: Path,
    *,
    md5: str | None = None,
    mirror_paths: Sequence[str] = (),
    validate: Validator = reject_web_page,
    refresh: bool = False,
    related_urls: Sequence[str] = (),
) -> Path:
    """Download ``target`` from the first URL that serves a valid file, unless it is cached.

    An interrupted transfer resumes, in this run or a later one.

    Parameters
    ----------
    md5
        The expected checksum. It is also verified for a cached file.
    mirror_paths
        The paths below ``AFFYBENCH_MIRROR`` that replace ``urls``. Default: the name of ``target``.
    validate
        Called on the downloaded file before it enters the cache.
    refresh
        Download even if ``target`` exists. It is replaced only on success.
    related_urls
        Other files to list in the error, for a manual download.
    """
    if not refresh and target.is_file() and not _check_cached_file(target, md5):
        return target
    pending_urls = _get_mirror_urls(mirror_paths or [target.name]) or list(urls)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial_file = _PartialFile(target, has_checksum=md5 is not None)
    validators: list[Validator] = [validate, partial(_verify_checksum, md5=md5)]
    failures: dict[str, _TransferError] = {}
    with FileLock(target.with_name(f".{target.name}.lock")):
        if not refresh and target.is_file():
            if not (failure := _check_cached_file(target, md5)):
                return target  # Another process downloaded it while this one waited for the lock.
            failures[str(target)] = failure
        for delay in (0, *_RETRY_DELAYS_SECONDS):
            if pending_urls:
                time.sleep(delay)
            for url in pending_urls:
                try:
                    partial_file.receive_remainder(url, validators)
                    return target
                except _TransferError as error:
                    failures[url] = error
            pending_urls = [url for url in pending_urls if failures[url].is_transient]
    diagnostic = DOWNLOAD_FAILED(
        file=target.name,
        directory=target.parent,
        causes=[error.diagnostic.code for error in failures.values()],
        failures="".join(f"\n  {_redact_credentials(url)}: {e}" for url, e in failures.items()),
        manual_urls="".join(f"\n  {url}" for url in (*urls[:1], *related_urls)),
    )
    raise DownloadError(diagnostic, all(error.is_absent for error in failures.values()))


def _get_mirror_urls(paths: Sequence[str]) -> list[str]:
    mirror = os.environ.get("AFFYBENCH_MIRROR")
    if not mirror:
        return []
    if not mirror.lower().startswith(("http://", "https://", "file://")):
        raise InputError(
            f"AFFYBENCH_MIRROR is {_redact_credentials(mirror)!r}. "
            "It must start with http://, https:// or file://."
        )
    return [f"{mirror.rstrip('/')}/{quote(path)}" for path in paths]


def _verify_checksum(path: Path, md5: str | None) -> None:
    if md5 is None:
        return
    with path.open("rb") as stream:
        actual = hashlib.file_digest(stream, partial(hashlib.md5, usedforsecurity=False))
    if actual.hexdigest() != md5:
        raise InputError(WRONG_CHECKSUM(actual=actual.hexdigest(), expected=md5))


def _check_cached_file(path: Path, md5: str | None) -> _TransferError | None:
    """Return the reason that the cached file ``path`` is unusable, if there is one."""
    try:
        _verify_checksum(path, md5)
    except InputError as error:
        return _TransferError(error.diagnostic)
    return None


class _TransferError(DiagnosticException):
    """One URL did not serve the file. If ``is_transient``, another attempt may succeed."""

    def __init__(self, diagnostic: Diagnostic, is_transient: bool = False) -> None:
        super().__init__(diagnostic)
        self.is_transient = is_transient

    @property
    def is_absent(self) -> bool:
        return self.diagnostic.code == NOT_FOUND.code


def _redact_credentials(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url)


class _PartialFile:
    """The bytes of ``target`` received so far, with a record of their URL and version."""

    def __init__(self, target: Path, has_checksum: bool) -> None:
        self._target, self._has_checksum = target, has_checksum
        self._path = target.with_name(f".{target.name}.partial")
        self._source_record = target.with_name(f".{target.name}.source")

    def receive_remainder(self, url: str, validators: Iterable[Validator]) -> None:
        """Complete the file from ``url`` and move it to the target, or raise ``_TransferError``."""
        if url.lower().startswith("file:"):
            self._copy_local_file(Path(url2pathname(urlsplit(url).path)))
        else:
            self._transfer_over_http(url)
        self._source_record.unlink(missing_ok=True)
        try:
            for validate in validators:
                validate(self._path)
        except InputError as error:
            self._path.unlink()
            raise _TransferError(error.diagnostic) from None
        self._path.replace(self._target)

    def _copy_local_file(self, source: Path) -> None:
        if not source.exists():
            raise _TransferError(NOT_FOUND(reason="no such file"))
        self._source_record.unlink(missing_ok=True)
        if source.is_dir():
            # The equivalent of a server's directory listing.
            self._path.write_bytes(b"\n".join(bytes(file) for file in source.iterdir()))
        else:
            shutil.copyfile(source, self._path)

    def _get_size(self) -> int:
        return self._path.stat().st_size if self._path.is_file() else 0

    def _transfer_over_http(self, url: str) -> None:
        """Request ranges until the file is complete. Fail if a request adds no bytes."""
        while True:
            previous_size = self._get_size()
            try:
                if self._request_remainder(url):
                    return
            except requests.RequestException as error:
                raise _classify_request_error(error) from None
            except ValueError as error:
                raise _TransferError(REQUEST_FAILED(exception=type(error).__name__)) from None
            except urllib3.exceptions.HTTPError:
                pass  # The connection was closed, or timed out, within the body.
            if self._get_size() <= previous_size:
                raise _TransferError(INCOMPLETE_RESPONSE(), is_transient=True)

    def _request_remainder(self, url: str) -> bool:
        """Make one request, and return whether the file is then complete."""
        record = self._source_record.read_text("utf-8") if self._source_record.is_file() else ""
        source, _, version = record.partition("\n")
        # Two versions of a file must never be joined: If-Range or the checksum excludes that.
        can_resume = source == _redact_credentials(url) and (version or self._has_checksum)
        offset = self._get_size() if can_resume else 0
        headers = {"Accept-Encoding": "identity"}
        if offset:
            headers |= {"Range": f"bytes={offset}-"} | ({"If-Range": version} if version else {})
        with (
            _create_session() as session,
            session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response,
        ):
            _check_status(response)
            if response.status_code in (206, 416):
                total_size = self._check_range(response, offset, version)
            else:
                offset, total_size = 0, int(response.headers.get("Content-Length", 0))
            if not offset:
                self._path.write_bytes(b"")
                record = f"{_redact_credentials(url)}\n{_get_version(response)}"
                self._source_record.write_text(record, "utf-8")
            self._append_body(response, offset, total_size)
        return self._get_size() >= total_size

    def _check_range(self, response: requests.Response, offset: int, version: str) -> int:
        """Return the file's total size if ``response`` continues ``version`` at ``offset``."""
        content_range = response.headers.get("Content-Range", "").strip()
        matched = re.fullmatch(rf"bytes {offset}-\d+/(\d+)", content_range)
        if not matched or (offset and _get_version(response) not in (version, "")):
            self._source_record.unlink(missing_ok=True)
            raise _TransferError(INVALID_RANGE(), is_transient=True)
        return int(matched[1])

    def _append_body(self, response: requests.Response, offset: int, total_size: int) -> None:
        name = self._target.name
        emit_diagnostic(
            DOWNLOAD_RESUMED(file=name, offset=offset) if offset else DOWNLOAD_STARTED(file=name)
        )
        with self._path.open("ab") as stream, track_progress(name, total_size or None) as advance:
            advance(offset)
            # No decoding: some servers label a .gz file with Content-Encoding: gzip.
            for chunk in response.raw.stream(1 << 16, decode_content=False):
                advance(stream.write(chunk))
                if max(stream.tell(), total_size) > limits.MAX_ARCHIVE_BYTES:
                    stream.truncate(0)
                    raise _TransferError(TOO_LARGE(limit=limits.MAX_ARCHIVE_BYTES))


def _create_session() -> requests.Session:
    """Create a session that retries only as Retry-After requests; callers retry the rest."""
    retry = urllib3.Retry(
        total=_RETRY_AFTER_COUNT,
        connect=0,
        read=0,
        other=0,
        raise_on_status=False,
        retry_after_max=_RETRY_AFTER_MAX_SECONDS,
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
    return session


def _check_status(response: requests.Response) -> None:
    """Raise ``_TransferError`` for any error status but 416, which restarts the transfer."""
    status = response.status_code
    if status in (404, 410):
        raise _TransferError(NOT_FOUND(reason=f"{status} {response.reason}"))
    if status not in (200, 203, 206, 416):
        was_retried = status in (429, 503) and "Retry-After" in response.headers
        is_transient = status in _TRANSIENT_STATUSES and not was_retried
        raise _TransferError(HTTP_ERROR(status=status, reason=response.reason), is_transient)


def _classify_request_error(error: requests.RequestException) -> _TransferError:
    """Of the TLS errors, only an invalid certificate is permanent; a closed handshake is not."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return _TransferError(INVALID_CERTIFICATE())
        cause = cause.__context__
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return _TransferError(CONNECTION_FAILED(), is_transient=True)
    # InvalidHeader is a malformed Retry-After.
    is_transient = isinstance(error, requests.exceptions.InvalidHeader)
    return _TransferError(REQUEST_FAILED(exception=type(error).__name__), is_transient)


def _get_version(response: requests.Response) -> str:
    """Return the validator for If-Range, which must not be a weak ETag."""
    tag = response.headers.get("ETag", "")
    return tag if tag.startswith('"') else response.headers.get("Last-Modified", "")
