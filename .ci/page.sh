#!/bin/sh
# Lints the web page, its browser test and the ACP client, and checks their JSDoc types. `--write` also formats them.
set -eu
cd "$(dirname "$0")/.."
modules=${MIDWATCH_NODE_MODULES:?set it as docs/testing.md says}

"$modules/.bin/biome" check --error-on-warnings "$@" src/web/page tests/web tests/acp

# A copy, because tsc finds packages only in a node_modules beside the code.
copy=$(mktemp -d)
trap 'rm -r "$copy"' EXIT
cp src/web/page/*.js tests/web/*.mjs tests/acp/*.mjs "$copy"
ln -s "$modules" "$copy/node_modules"
cd "$copy"
"$modules/.bin/tsc" --noEmit --allowJs --checkJs --strict --noUncheckedIndexedAccess --skipLibCheck \
    --target es2024 --module preserve --types node ./*.js ./*.mjs
