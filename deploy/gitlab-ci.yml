# Include this file, then write a job that extends .perfgate and sets PERFGATE_SOURCE.
.perfgate:
  image: python:3.12
  variables:
    PERFGATE_ARGS: gate
    PERFGATE_CACHE: $CI_PROJECT_DIR/.perfgate-cache
    PERFGATE_CACHE_LIMIT: 6GiB
    PERFGATE_RESULTS: $CI_PROJECT_DIR/perfgate-results
    PERFGATE_RESULTS_LIMIT: 100MB
    GIT_DEPTH: "0"    # for --against
  cache:
    - key: {prefix: perfgate-$CI_JOB_NAME_SLUG, files: [matrix.yaml]}
      paths: [.perfgate-cache/stacks]
      when: always
    - key: perfgate-drivers-$CI_RUNNER_ID   # `baseline accept` keeps these for a later gate on this runner
      fallback_keys: [perfgate-drivers]
      paths: [.perfgate-cache/drivers]
      when: always
    - key: perfgate-results-$CI_JOB_NAME_SLUG   # jobs that run side by side each carry their own
      paths: [perfgate-results]
      when: always
  script:
    - tools=$(mktemp -d)
    - python3 -m venv "$tools"
    - '"$tools/bin/pip" install --quiet "${PERFGATE_SOURCE:?name a git URL or a wheel of perfgate}"'
    - |
      eval "set -- $PERFGATE_ARGS"
      # A command gets --out only if it has that flag, and was not given it.
      case "$* " in
      *" --out"[\ =]* | *" -o"*) ;;
      "selftest "*) set -- "$@" --out reports/latest/selftest.json ;;
      *) case $("$tools/bin/perfgate" "$@" --help 2>/dev/null || true) in *"--out DIR"*) set -- "$@" --out reports/latest ;; esac ;;
      esac
    - '"$tools/bin/perfgate" "$@"'
  artifacts:
    when: always
    paths: [reports/latest/, perfgate-results/]
    reports:
      junit: reports/latest/junit.xml

# A job named `pages` that extends this publishes the grid. The earlier jobs' artifacts all unpack
# into perfgate-results, which merges them.
.perfgate-pages:
  extends: .perfgate
  stage: deploy
  variables:
    PERFGATE_ARGS: grid --out public
  cache: []
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: always   # after a red gate too
  artifacts:
    when: on_success
    paths: [public]
    reports: null
