"""A real browser. It is kept from every address but the page's own."""

import html
import os
import re
import shutil
import subprocess

import pytest

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-logging=stderr",
)


def browser_command(profile, *flags):
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    return ["chromium", *_FLAGS, *as_root, f"--user-data-dir={profile}", *flags]


def shown(address, profile):
    """The page's elements once its scripts have run. The console, where a blocked style would show, must be empty."""
    command = browser_command(profile, "--virtual-time-budget=20000", "--dump-dom", address)
    browser = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=90, check=True)
    assert ":CONSOLE" not in browser.stderr
    return re.sub(r'aria-label="[^"]*"', "", browser.stdout)  # older browsers write angle brackets back in those


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)).split())
