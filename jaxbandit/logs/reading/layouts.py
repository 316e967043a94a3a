"""Which columns hold what, and the layouts of Criteo's public logs."""

from dataclasses import dataclass, replace

from jaxbandit.core.settings import SettingError


@dataclass(frozen=True)
class Layout:
    """The meaning of a log's columns, as `read` describes them."""

    start: str | None = None
    converted: str | None = None
    duration: str | None = None
    event: str | None = None
    unit: str | None = None
    headings: tuple[str, ...] = ()  # for a file that has none
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    no_start: float | None = None  # the number that stands for an unknown one


def _numbered(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name}{n}" for n in range(1, count + 1))


_SEARCH_CATEGORIES = (
    *("product_age_group", "device_type", "audience_id", "product_gender", "product_brand"),
    *_numbered("product_category", 7),
    *("product_country", "product_id", "product_title", "partner_id", "user_id"),
)
LAYOUTS = {
    "criteo-conversions": Layout(
        start="click_time",
        converted="conversion_time",
        unit="s",
        headings=("click_time", "conversion_time", *_numbered("int", 8), *_numbered("cat", 9)),
        categorical=_numbered("cat", 9),
    ),
    "criteo-attribution": Layout(
        start="timestamp",
        converted="conversion_timestamp",
        unit="s",
        categorical=("campaign", "uid", *_numbered("cat", 9)),
        missing=("-1", "-1.0"),
    ),
    "criteo-search": Layout(
        start="click_time",
        duration="delay",
        event="sale",
        unit="s",
        headings=(
            *("sale", "amount", "delay", "click_time", "clicks_last_week", "product_price"),
            *_SEARCH_CATEGORIES,
        ),
        categorical=_SEARCH_CATEGORIES,
        missing=("-1", "-1.0"),
        no_start=0,
    ),
}


def layout_of(name: str | None, **given: str | int | None) -> Layout:
    """The named layout, with what the user gave in place of its own, checked."""
    if name is not None and name not in LAYOUTS:
        raise SettingError(f"`layout` must be {' or '.join(LAYOUTS)}, not {name!r}")
    stated: dict = {key: str(value) for key, value in given.items() if value is not None}
    layout = replace(LAYOUTS[name] if name else Layout(), **stated)
    if layout.converted and layout.duration:
        raise SettingError("give `converted` or `duration`, not both")
    timed = layout.start and (layout.converted or layout.duration)
    if not timed and not (layout.event and not (layout.start or layout.converted)):
        raise SettingError(
            "name the log's columns: `start` and `converted`, or `start` and `duration`, or "
            "`duration` and `event`"
        )
    return layout
