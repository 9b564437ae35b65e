#!/bin/sh
# Makes a small repository called app in the current folder, with an outdated dependency and two schedules.
set -eu

git init -qb main app
mkdir app/.midwatch
cp "$(dirname "$0")/config.toml" app/.midwatch/
cd app
echo "left-pad 1.0" >dependencies.txt
echo "left-pad 1.1" >available.txt
echo "grep -q left-pad dependencies.txt" >test.sh
git add .
git -c user.name=example -c user.email=example@example.invalid commit -qm "Add the app"
