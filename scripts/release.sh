#!/usr/bin/env bash
# Builds the release archive for this machine, and its checksum, in the folder given or else in target/dist.
set -euo pipefail
mkdir -p "${1:-$(dirname "$0")/../target/dist}"
dist=$(cd "${1:-$(dirname "$0")/../target/dist}" && pwd)
cd "$(dirname "$0")/.."

cargo build --release --locked
binary=${CARGO_TARGET_DIR:-target}/release/midwatch
[ ! -f "$binary.exe" ] || binary=$binary.exe
name=$("$binary" --version | tr ' ' -)-$(rustc --print host-tuple)

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/$name/completions"
cp -R "$binary" README.md CHANGELOG.md LICENSE-MIT LICENSE-APACHE docs examples "$stage/$name"
"$binary" man "$stage/$name/man/man1"
"$binary" config --schema >"$stage/$name/settings.schema.json"
for pair in bash:midwatch.bash zsh:_midwatch fish:midwatch.fish powershell:midwatch.ps1 elvish:midwatch.elv; do
    "$binary" completions "${pair%:*}" >"$stage/$name/completions/${pair#*:}"
done

tar -czf - -C "$stage" "$name" >"$dist/$name.tar.gz"
cd "$dist"
openssl dgst -sha256 -r "$name.tar.gz" >"$name.tar.gz.sha256"
echo "$dist/$name.tar.gz"
