"""The HTML page, as a real browser builds it."""

import json
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

# The page runs no script, so another page frames it and reports what the browser made of it.
PROBE = """<iframe src="page.html" width="1400" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify({
    text: page.body.innerText,
    tags: [...new Set(all("*").map(element => element.localName))],
    tiles: all(".work .tile").map(tile => ({
      tip: tile.previousSibling.textContent,
      colour: frames[0].getComputedStyle(tile).fill,
      area: tile.getBoundingClientRect().width * tile.getBoundingClientRect().height})),
    columnTops: all("section").map(section => section.offsetTop),
    bars: all(".loads .tile").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    fetched: frames[0].performance.getEntriesByType("resource").length}));
}</script>"""


def render(folder):
    (folder / "probe.html").write_text(PROBE)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [CHROMIUM, *flags, f"--user-data-dir={folder}/profile", "--dump-dom"]
    dom = subprocess.check_output(
        [*command, (folder / "probe.html").as_uri()], text=True, timeout=120
    )
    return json.loads(unquote(re.search("<pre>(.*?)</pre>", dom)[1]))


def test_every_tile_of_both_plans_is_drawn_in_its_cores_colour(cli, tmp_path):
    problem = "attention --q-lens 512,1 --kv-lens 512,9000 --q-heads 4 --kv-heads 4 --head-dim 64"
    flags = ["--causal", "--target", "Ascend950PR_9589", "--compare", "--json"]
    plan = cli("plan", *problem.split(), *flags, "--html", tmp_path / "page.html").json()
    page = render(tmp_path)
    assert len(page["tiles"]) == len(plan["tiles"]) + len(plan["vendor"]["tiles"])
    assert all(tile["area"] > 0 for tile in page["tiles"])
    cores_and_colours = {(tile["tip"].split(":")[0], tile["colour"]) for tile in page["tiles"]}
    assert len(cores_and_colours) == len({colour for _, colour in cores_and_colours}) == 32
    assert page["bars"] == 32 + plan["vendor"]["figures"]["busy_cores"]
    assert all(words in page["text"] for words in ("vendor rule", "L0C", "the plan is sound"))
    assert page["columnTops"][0] == page["columnTops"][1]
    assert (page["fetched"], page["overflows"]) == (0, False)


def test_names_from_the_users_file_stay_text(cli, tmp_path):
    names = [f"</title></svg></td><img src=x><script>{i}</script>&lt;\"'" for i in range(4)]
    plan = {
        "op": "custom",
        "target": {"name": names[0], "vector_cores": 2, "ub_bytes": 8},
        "axes": [names[1]],
        "extent": [9],
        "buffers": [
            {"memory": "ub", "name": names[2], "bytes": 9},
            {"memory": names[3], "bytes": 1},
        ],
        "tiles": [{"core": 0, "begin": [0], "end": [5]}],
    }
    path = tmp_path / "<b>plan.json"
    path.write_text(json.dumps(plan))
    cli("check", path, "--html", tmp_path / "page.html")
    page = render(tmp_path)
    assert all(name in page["text"] for name in [*names, path.name])
    assert not {"img", "script", "b"} & set(page["tags"])
