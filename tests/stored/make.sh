#!/usr/bin/env bash
# Makes VERSION.tar.gz: a home folder written by this build, with what some commands print of it.
# Run it once for each release, as `unshare -runm tests/stored/make.sh BINARY`. Never remake a released one.
set -euo pipefail
binary=$(realpath "$1")
here=$(dirname "$(realpath "$0")")
hostname desk
mount -t tmpfs tmpfs /mnt
mkdir -p /mnt/{app,home,expected,kit/commands}
cd /mnt/app
cp "$binary" /mnt/midwatch
alone() { env -i PATH=/usr/local/bin:/usr/bin:/bin HOME=/mnt MIDWATCH_HOME=/mnt/home USER=tester TZ=UTC "$@"; }
midwatch() { alone /mnt/midwatch "$@"; }

cat >../home/config.toml <<'END'
model = "script//mnt/fix.jsonl"
keep_awake = false
notify.desktop = false
limits.keep_tasks = "30000d"
limits.min_free_mb = 1
agents.own.command = "true"
permissions.ask = ["shell(git push *)"]
END
printf '%s\n' '{"shell": "echo fixed >> app.txt"}' '{"text": "Mended the parser. ✓"}' >../fix.jsonl
printf '%s\n' '{"shell": "git push origin"}' >../ask.jsonl
printf '%s\n' '{"text": "{\"comments\": [{\"place\": {\"path\": \"app.txt\", \"line\": 3, \"quote\": \"fixed\"}, \"kind\": \"bug\", \"body\": \"Twice.\"}]}"}' >../review.jsonl
echo '{"name": "kit"}' >../kit/plugin.json
echo 'Greet the reader.' >../kit/commands/greet.md
alone sh -c 'git config --global user.name tester; git config --global user.email tester@example.invalid
    git init -qb main; echo broken >app.txt; git add .; git commit -qm Start'

midwatch add "Fix the parser" --verify "grep fixed app.txt" --tag night --wait
midwatch accept 1
midwatch add "Fix it again" --key again --wait
midwatch review 2 --model script//mnt/review.jsonl
midwatch reject 2 --why "Keep the parser as it is"
midwatch add --shell "echo out; exit 3" --wait || true
midwatch add "Push it" --model script//mnt/ask.jsonl --wait || true
midwatch pause
printf 'budget: 3\n- [ ] First\n  name: a\n- [ ] Second\n  after: a\n' | midwatch add --file -
midwatch cron add @yearly "Bump the dependencies" --name bump
midwatch on failed night "Find out why"
midwatch memory add --global "Dates are in UTC"
midwatch taste learn --global "Leave no debugging output" --forbid 'dbg!'
midwatch plugin install ../kit
midwatch cron pause bump
midwatch daemon stop

for command in list 'show 1' 'show 5' 'show 7' 'logs 1' 'logs 4' 'logs 5' 'cost --by task' 'cron list' 'on list'; do
    read -ra words <<<"$command"
    midwatch "${words[@]}" --json >"../expected/$command"
done
midwatch daemon stop
tar -czf "$here/$(midwatch --version | cut -d' ' -f2).tar.gz" --owner=0 --group=0 -C /mnt \
    --exclude=home/state/{tasks,run,logs,locks,caches} home expected
