import base64
import re
import warnings
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import docx
import matplotlib
import pytest
from matplotlib import pyplot

import longirt
from longirt.display.methods import paragraph
from longirt.display.pictures import Picture
from longirt.display.text import span
from tests.results.test_diaries import score_fit
from tests.simulated import FORMULA, MODELS, every, fitted, trial

pytestmark = pytest.mark.slow

HEADINGS = ["Answer", "Data", "Model", "Convergence", "Comparison with scores", "Checks", "Missing visits", "Items"]


class Page(HTMLParser):
    """What a browser would find: the tags, the text, and the text inside the pictures."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.pieces, self.pictures, self.links = set(), [], [], []
        self.feed(html)
        self.text = " ".join(text for _, text in self.pieces)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        if tag == "img":
            svg = ElementTree.fromstring(base64.b64decode(self.links[-1].split(",")[1]))
            self.pictures.append(" ".join(svg.itertext()))

    def handle_data(self, text):
        if text.strip():
            self.pieces.append((self.lasttag, text))

    def within(self, tag):
        return [text for name, text in self.pieces if name == tag]


@pytest.fixture
def page(tmp_path, monkeypatch):
    def written(fit, *, rendered=False, **options):
        """Every picture is drawn. Laying them out takes most of a small report's time, so tests of text skip that."""
        with monkeypatch.context() as patch:
            if not rendered:
                patch.setattr(Picture, "svg", base64.b64encode(b"<svg/>").decode())
            fit.report(tmp_path / "report.html", **options)
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return written


def quiet_fit(formula, data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", longirt.LongirtWarning)
        return longirt.fit(formula, data, **{"method": "ml", "progress": False, **options})


# The slow ones take paths that the others and the plots' tests cover.
SLOW = ("partial-credit", "nested-logit", "irem")


@pytest.mark.parametrize("model", every(MODELS, study=SLOW))
def test_every_model_has_a_whole_report_that_starts_with_its_answer(model, page, tmp_path):
    found, row = page(fitted(model), rendered=model == "nominal"), fitted(model).contrast("arm", at={"week": 8}).iloc[0]
    assert found.within("h2") == [*HEADINGS[: 7 if model == "score" else 8], "Methods"]
    lead = next(text for text in found.within("p") if text.startswith("Difference"))
    assert "arm = drug minus arm = placebo, at week = 8" in lead
    estimate, *_, lower, _, upper = lead.split(": ")[1].rstrip(").").split()
    assert [float(estimate), float(lower), float(upper)] == pytest.approx(
        list(row[["estimate", "lower", "upper"]]), abs=0.005
    )
    assert "Not shown" not in found.text
    assert all(link.startswith(("#", "data:image/svg+xml")) for link in found.links)
    assert (tmp_path / "report.html").stat().st_size < 5e6


def test_randomized_arms_show_no_interval_of_no_width_and_the_design_has_its_sources(page):
    cells = page(quiet_fit(FORMULA, trial(), model="score", arm="arm", randomized=True, baseline=0)).within("td")
    assert not [cell for cell in cells if re.search(r"0\.00 to 0\.00$|nan|\de-0", cell)]
    assert cells[cells.index("arm[T.drug]") + 2] == "fixed"
    assert cells[cells.index("Baseline") :][:3] == ["Baseline", "0", "declared"]
    assert cells[cells.index("Planned visits") :][:3] == ["Planned visits", "0, 4, 8", "the data"]


def test_a_misfit_of_the_means_is_told_in_the_answer(page):
    data = trial().assign(y=lambda data: data.filter(like="q").sum(axis=1) + 6 * (data["week"] == 4))
    text = page(quiet_fit("y ~ week * arm + (1 + week | id)", data, model="score", arm="arm")).text
    assert text.index("bears on this answer. Totals differ") < text.index("Planned visits")


def test_word_has_the_page_s_tables_and_the_items_labels(page, tmp_path):
    paths = [tmp_path / "report.docx", tmp_path / "report.html"]
    fitted().report(paths, labels={"q1": "<b>Low\x07 mood"}, confidence=0.9)
    document, found = docx.Document(paths[0]), Page(paths[1].read_text(encoding="utf-8"))
    cells = {cell.text for table in document.tables for row in table.rows for cell in row.cells}
    assert {cell.replace("\x07", "\ufffd") for cell in found.within("td")} <= cells
    assert "<b>Low\ufffd mood (q1)" in cells and len(document.inline_shapes) == len(found.pictures)
    assert f"90% interval {fitted().contrast('arm', {'week': 8}, confidence=0.9)['lower'].item():.2f}" in found.text
    week = fitted().summary("coef", confidence=0.9).loc["week"]
    assert span(week["lower"], week["upper"]) in cells


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "sex"}, "no column 'sex'"),
        ({"leavers": "J2R"}, "takes one of"),
        ({"margin": 0}, "which side"),
        ({"fall_points": -1}, "above 0"),
        ({"labels": {"q9": "Sleep"}}, "labels= has 'q9'"),
        ({"confidence": 95}, "fraction"),
    ],
)
def test_a_mistake_in_the_plan_is_an_error_and_not_a_line_in_the_page(page, options, message):
    with pytest.raises(longirt.LongirtError, match=message):
        page(fitted("score"), **options)


def test_a_large_study_leaves_out_statsmodels_slow_rows_and_says_so(page, monkeypatch):
    monkeypatch.setattr("longirt.display.sections._MOST_FOR_STATSMODELS", 10)
    found = page(fitted("score"))
    assert "No MixedLM or GEE for so many persons" in found.text
    assert {"MMRM", "MixedLM", "GEE"} & {*found.within("td"), *found.within("th")} == {"MMRM"}


def test_the_methods_name_a_diary_s_terms():
    text = paragraph(score_fit())
    assert all(
        part in text for part in ("same day shared", "distance in hour, at a rate for each arm", "followed ~ arm")
    )


def test_a_posterior_is_reported_with_its_priors_and_convergence(page):
    fit = fitted("score", "nuts")
    text = page(fit).text
    assert all(prior in text for prior in fit.priors.values())
    assert f"R-hat {fit.diagnostics.rhat:.3f}" in text
    assert "Hamiltonian Monte Carlo, with trajectories" in text


def test_a_failure_to_converge_comes_before_the_answer(page):
    fit = replace(fitted("score"), estimate=replace(fitted("score").estimate, converged=False))
    assert page(fit).within("p")[0].startswith("NOT CONVERGED")


def test_labels_stay_text_and_ids_stay_out(awkward, page):
    fit, labels = awkward
    found = page(fit, rendered=True, title="<u>A & B</u>")
    assert not found.tags & {"b", "i", "u", "script", "never"}
    assert found.within("h1") == ["<u>A & B</u>"]
    for text in (found.text, " ".join(found.pictures)):
        assert [label for label in labels if label not in text] == []
        assert "secret" not in text
    assert fit.check().persons.sort_values("p")[fit.recipe.person].iloc[0] in page(fit, ids=True).within("td")


def test_the_notebook_table_has_the_effects_as_text(awkward):
    fit, _ = awkward
    found, coef = Page(fit._repr_html_()), fit.summary("coef")
    cells = found.within("td")
    assert not found.tags & {"b", "i", "script"}
    assert cells[1] == f"{fit.contrast('arm', {'$week$': 8})['estimate'].item():.2f}"
    assert [float(cells[cells.index(term) + 1]) for term in coef.index] == pytest.approx(
        list(coef["estimate"]), abs=0.005
    )


def test_dropout_brings_its_tables_and_tipping_point(page):
    data = trial().query("week < 8 or id % 4 > 0")
    fit = quiet_fit(FORMULA, data, model="score", arm="arm")
    found = page(fit)
    assert "missing at random" in found.text
    assert "Dropout by last score" in found.text
    jump = fit.contrast("arm", {"week": 8}, reference="placebo", leavers="jump-to-reference")["estimate"].item()
    assert found.within("td")[found.within("td").index("jump-to-reference") + 1] == f"{jump:.2f}"
    assert f"{fit.tipping_point()['estimate'].iloc[0]:.2f}" in found.within("td")
    grid = fit.tipping_point(confidence=0.9999).set_index("points")
    assert grid["upper"][0] > 0 > grid["upper"].iloc[0]
    assert "the interval reaches the margin of 1 if the leavers of drug are shifted by" in page(fit, margin=1).text
    assert "the interval does not rule out zero, even without a shift" in page(fit, confidence=0.9999).text


@pytest.mark.parametrize(
    ("formula", "rows", "lead"),
    [
        ("q1:q5 ~ week + (1 | id)", "week >= 0", "week = 8 minus week = 0"),
        ("q1:q5 ~ arm", "week == 8", "arm = drug minus arm = placebo:"),
        ("q1:q5 ~ 1", "week == 8", "The expected total score is"),
    ],
)
def test_the_question_follows_the_formula(formula, rows, lead, page):
    assert lead in page(quiet_fit(formula, trial().query(rows), model="score")).text


def test_the_question_can_be_set_and_a_bad_one_is_refused(page, tmp_path):
    with pytest.raises(longirt.LongirtError, match="'sex' is not a covariate"):
        page(fitted("score"), variable="sex")
    assert not list(tmp_path.iterdir())
    assert "week = 8 minus week = 0, at arm = drug" in page(fitted("score"), variable="week", at={"arm": "drug"}).text


def test_options_without_a_key_are_answered_on_the_trait(page, without_key):
    text = page(without_key).text
    assert "Difference in the expected trait" in text
    assert "no total score to compare with" in text


def test_a_loaded_fit_gives_the_same_page_and_one_without_data_says_why(page, tmp_path):
    fit, path = fitted("score"), tmp_path / "fit.nc"
    fit.save(path)
    assert page(longirt.load(path)).text == page(fit).text
    fitted().save(path, data=False)
    found = page(longirt.load(path))
    assert "saved without its data" in found.text
    assert f"{fitted().summary('discrimination')['estimate'].iloc[0]:.2f}" in found.within("td")


def test_the_report_neither_uses_nor_changes_the_users_settings(page):
    plain = page(fitted("score"), rendered=True).links
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        before = dict(matplotlib.rcParams)
        assert page(fitted("score"), rendered=True).links == plain
        assert dict(matplotlib.rcParams) == before
    assert not pyplot.get_fignums()


def test_a_name_that_is_not_html_is_refused_and_that_file_kept(tmp_path):
    (path := tmp_path / "data.csv").write_text("id")
    with pytest.raises(longirt.LongirtError, match=r"ends in \.html"):
        fitted("score").report(path)
    assert path.read_text() == "id"
