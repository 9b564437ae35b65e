# Set ANTHROPIC_API_KEY as a masked variable whose environment scope is `midwatch`, so that no other job gets it.
.midwatch:
  image: rust:1-trixie
  inherit:
    default: false
  environment:
    name: midwatch
    action: prepare
  before_script:
    # Outside the checkout, so that none of its files can steer the build.
    - (cd / && env -u ANTHROPIC_API_KEY cargo install --locked --git "$MIDWATCH_REPOSITORY" --rev "$MIDWATCH_COMMIT" midwatch)
    - mkdir /tmp/out
  after_script:
    - rm -rf midwatch-out && cp -r /tmp/out midwatch-out
  artifacts:
    when: always
    paths: [midwatch-out]

review:
  extends: .midwatch
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_PROJECT_ID
  variables:
    GIT_DEPTH: "0"
  script:
    - printf '%s\n\n%s\n' "$CI_MERGE_REQUEST_TITLE" "$CI_MERGE_REQUEST_DESCRIPTION" > /tmp/description.txt
    - midwatch review "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --budget 2 --attach /tmp/description.txt
    - midwatch comments --format sarif > /tmp/out/review.sarif

fix:
  extends: .midwatch
  stage: .post
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: on_failure
  script:
    - >
      midwatch run "The build is red. Run the check, find the cause and fix it." --base HEAD
      --setup "cargo fetch" --verify "cargo test" --budget 5
      --patch /tmp/out/fix.patch --summary /tmp/out/summary.md
