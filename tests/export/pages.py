"""Reading the page in a browser."""


def column(page, name):
    return page.locator(f"td.{name}").all_text_contents()


def is_in_sight(page, selector):
    """Whether a pointer at either end of the element would meet it.

    The element is found and measured in one call, since the page draws its rows afresh after each scroll.
    """
    return page.evaluate(
        """selector => { const e = document.querySelector(selector);
            const r = e.getBoundingClientRect(), y = (r.top + r.bottom) / 2;
            const meets = x => e.contains(document.elementFromPoint(x, y));
            return r.width > 8 && meets(r.left + 3) && meets(r.right - 3) }""",
        selector,
    )
