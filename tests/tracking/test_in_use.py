"""A page in a spider's or a script's hands, while it is fetched again or its tree is changed."""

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
