# When CI fails on main, offers a checked patch. The repository's code runs only inside the sandbox.
name: Fix the red build
on:
  workflow_run:
    workflows: [CI]
    types: [completed]
    branches: [main]
permissions:
  actions: read
  contents: read
jobs:
  fix:
    if: github.event.workflow_run.conclusion == 'failure' && github.event.workflow_run.event == 'push'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - name: Install midwatch
        env:
          REPOSITORY: ${{ vars.MIDWATCH_REPOSITORY }}
          COMMIT: ${{ vars.MIDWATCH_COMMIT }}
        run: cargo install --locked --git "$REPOSITORY" --rev "$COMMIT" midwatch
      - name: Fetch the failed job's log
        env:
          GH_TOKEN: ${{ github.token }}
          RUN: ${{ github.event.workflow_run.id }}
        run: gh run view "$RUN" --repo "$GITHUB_REPOSITORY" --log-failed | tail -c 200000 > "$RUNNER_TEMP/failed.log"
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.workflow_run.head_sha }}
          persist-credentials: false
      - name: Fix
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          midwatch run "The build is red. Find the cause and fix it." --base HEAD \
            --attach "$RUNNER_TEMP/failed.log" --setup "cargo fetch" --verify "cargo test" --budget 5 \
            --patch "$RUNNER_TEMP/fix.patch" --summary "$GITHUB_STEP_SUMMARY" --json > "$RUNNER_TEMP/run.jsonl"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: fix
          path: |
            ${{ runner.temp }}/fix.patch
            ${{ runner.temp }}/run.jsonl
