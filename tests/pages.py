"""What a browser tells of a page."""

A4_WIDTH = 718
"""In pixels, within margins of one centimetre."""


def drawn_charts(page):
    return page.evaluate("Object.values(Chart.instances).map((chart) => chart.canvas.id)")


def beyond_the_edge(page):
    """What reaches out of the window or its section."""
    return page.evaluate(
        """[...document.querySelectorAll("main :is(td, canvas, button, a, p, input)")]
        .filter((each) => {
            const box = (each.closest("section") ?? document.body).getBoundingClientRect();
            return each.getBoundingClientRect().right > Math.min(box.right, innerWidth) + 1;
        }).map((each) => each.outerHTML.slice(0, 80))"""
    )


def clipped_on_paper(page):
    """Charts keep the size that they had on the screen, as when printing."""
    page.evaluate("Object.values(Chart.instances).forEach((chart) => (chart.resize = () => {}))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    return beyond_the_edge(page)


def broken_words(page):
    return page.evaluate(
        """[...document.querySelectorAll("td, th, dd")].flatMap((cell) => [...cell.childNodes])
        .filter((node) => node.nodeType === Node.TEXT_NODE)
        .flatMap((node) => [...node.data.matchAll(/\\w+/g)].filter((word) => {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            return range.getClientRects().length > 1;
        }).map((word) => word[0]))"""
    )
