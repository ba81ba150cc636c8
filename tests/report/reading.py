"""A report's page as text and marks, read with none of the product's code, and a browser to show it in."""

import html
import re
import shutil
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest

from pca_ops.jobs.reporting import render_report

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def plain(markup):
    return " ".join(html.unescape(re.sub("<[^>]+>", "", markup)).split())


def figure(text):
    return float(text.replace("−", "-").replace(",", "").rstrip("%×"))


class Page:
    def __init__(self, source):
        self.source = source
        self.sections = dict(re.findall(r'<section id="([^"]+)"[^>]*>(.*?)</section>', source, re.DOTALL))

    def text(self, section):
        return plain(self.sections[section])

    def table(self, section):
        """The body's rows, as the text of their cells."""
        rows = re.findall("<tr.*?</tr>", self.sections[section].partition("<tbody>")[2], re.DOTALL)
        return [[plain(cell) for cell in re.split("<t[dh][^>]*>", row)[1:]] for row in rows]

    def marks(self, section, style):
        """The attributes, hover text and outline of each element of the section's chart that has this class."""
        chart = ElementTree.fromstring(re.search("<svg.*</svg>", self.sections[section], re.DOTALL)[0])
        return [
            dict(mark.attrib, hover=mark.findtext("title"), text=mark.findtext(".//text"), **outline(mark))
            for mark in chart.iter()
            if style in mark.get("class", "").split()
        ]

    def dots(self, section):
        """By the integer key of each row drawn."""
        return {int(re.split("[,\n]", dot["hover"])[0]): dot for dot in self.marks(section, "dot")}


def outline(mark):
    numbers = [float(number) for path in mark.findall("path") for number in re.findall(r"-?[\d.]+", path.get("d"))]
    return {"xs": numbers[::2], "ys": numbers[1::2]}


def report(db, **arguments):
    return Page(render_report(**{"url": db.url, "model_name": "m"} | arguments))


@contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api", reason="Install playwright: pip install playwright")
    if not (program := shutil.which("chromium")):
        pytest.skip("Install Chromium (Debian: chromium), and put it on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()
