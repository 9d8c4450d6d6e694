"""A page in a spider's or a script's hands, while it is fetched again or its tree is changed."""

import bs4
import pytest

import scrapy_bcache as bc
from tests.support.pages import filler, spider

PAGE = "<html><body>{advert}<div><h1>{title}</h1><p>9</p></div>" + filler(0)


@pytest.mark.parametrize(("title", "advert"), [("Tea", ""), ("Tea", "<div>advert</div>"), ("Coffee", "")])
def test_a_trimmed_page_goes_on_whole_unless_an_answer_changed(site, policy, title, advert):
    site["/"] = PAGE.format(title="Tea", advert="")
    with bc.bc_engine_factory(render=False) as engine:
        assert bc.BeautifulCache(site.url(), policy, engine).find("h1").text == "Tea"
        assert bc.Compact(policy).pages_trimmed == 1
        site["/"] = PAGE.format(title=title, advert=advert)
        soup = bc.BeautifulCache(site.url(), policy, engine)
        assert soup.find("h1").text == "Tea"
        if title == "Tea":
            assert soup.find("p").text == "9"
        else:
            with pytest.raises(bc.PageChanged):
                soup.find("p")


def test_nodes_from_a_trace_stay_themselves_when_the_tree_is_changed(site, crawl):
    def parse(self, response):
        paragraphs = response.css("p")
        if self.drops:
            paragraphs[0].drop()
        yield {"texts": paragraphs.getall()}

    site["/"] = PAGE.format(title="Tea", advert="<p>1</p><p>2</p>")
    for drops in False, True:
        done = crawl(spider(parse), start_urls=[site.url()], drops=drops)
        assert done.items == [{"texts": ["<p>1</p>", "<p>2</p>", "<p>9</p>"]}]
    assert done.stats["bcache/hit"] == 1


def merge_attributes(soup):
    soup.p.attrs |= {"id": "price"}
    soup.p["lang"] = "en"


CHANGES = [
    lambda soup: soup.p.extend([soup.h1]),
    lambda soup: soup.p.extend(soup.find_all("h1")),
    lambda soup: soup.p.extend(soup.h1.children),
    lambda soup: soup.p.append(tag=soup.h1),
    lambda soup: soup.p.attrs.__ior__({"id": "price"}),
    merge_attributes,
]


def test_tags_are_moved_and_changed_as_beautiful_soup_does_it(site, crawl):
    def parse(self, response):
        CHANGES[int(response.url[-1])](response.soup)
        yield {response.url: str(response.soup.div)}

    html = PAGE.format(title="Tea", advert="")
    expected = {}
    for number, change in enumerate(CHANGES):
        site[f"/{number}"] = html
        soup = bs4.BeautifulSoup(html, "lxml")
        change(soup)
        expected[site.url(f"/{number}")] = str(soup.div)

    for _download_and_hit in range(2):
        done = crawl(spider(parse), start_urls=list(expected))
        assert {url: div for item in done.items for url, div in item.items()} == expected
