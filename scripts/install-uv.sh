#!/bin/sh
# Put uv in .tools/, with nothing but the system's Python.
set -e
if ! python3 -c 'import ensurepip' 2>/dev/null; then
  echo "Installing python3-venv" >&2
  [ "$(id -u)" = 0 ] || sudo=sudo
  $sudo apt-get update -qq || true
  $sudo apt-get install -y -qq python3-venv
fi
python3 -m venv .tools
.tools/bin/pip install --quiet --disable-pip-version-check uv
