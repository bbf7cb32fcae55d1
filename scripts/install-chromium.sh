#!/bin/sh
# The tests of the HTML report open it in Chromium. Where apt can't supply one, they skip.
for name in chromium chromium-browser google-chrome; do
  ! command -v $name >/dev/null || exit 0
done
[ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || exit 0
echo "Installing chromium" >&2
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null || true
