# Reviews each pull request and annotates its lines. No step runs the pull request's code.
name: Review
on: pull_request
permissions:
  contents: read
jobs:
  review:
    # Pull requests from forks get no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      # Before the checkout, so that none of its files can steer the build.
      - name: Install midwatch
        env:
          REPOSITORY: ${{ vars.MIDWATCH_REPOSITORY }}
          COMMIT: ${{ vars.MIDWATCH_COMMIT }}
        run: cargo install --locked --git "$REPOSITORY" --rev "$COMMIT" midwatch
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2 # the merge commit, and the base as its first parent
          persist-credentials: false
      - name: Review
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          TITLE: ${{ github.event.pull_request.title }}
          BODY: ${{ github.event.pull_request.body }}
        # Progress quotes the pull request, so it stays out of the log, where a line can be a workflow command.
        run: |
          printf '%s\n\n%s\n' "$TITLE" "$BODY" > "$RUNNER_TEMP/description.txt"
          midwatch review HEAD^1 --budget 2 --attach "$RUNNER_TEMP/description.txt" \
            --format github 2> "$RUNNER_TEMP/review.log"
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: review-log
          path: ${{ runner.temp }}/review.log
