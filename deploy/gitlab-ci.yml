# Include this file, then write a job that extends .perfgate and sets PERFGATE_SOURCE.
.perfgate:
  image: python:3.12
  variables:
    PERFGATE_ARGS: gate
    PERFGATE_CACHE: $CI_PROJECT_DIR/.perfgate-cache
    PERFGATE_CACHE_LIMIT: 6GiB
    GIT_DEPTH: "0"    # for --against
  cache:
    - key: {prefix: perfgate, files: [matrix.yaml]}
      paths: [.perfgate-cache/stacks]
      when: always
    - key: perfgate-drivers   # `baseline accept` keeps these for the gate of a later job
      paths: [.perfgate-cache/drivers]
      when: always
  script:
    - tools=$(mktemp -d)
    - python3 -m venv "$tools"
    - '"$tools/bin/pip" install --quiet "${PERFGATE_SOURCE:?name a git URL or a wheel of perfgate}"'
    - eval "set -- $PERFGATE_ARGS"; case "$1" in init | baseline) ;; *) set -- "$@" --out reports/latest ;; esac
    - '"$tools/bin/perfgate" "$@"'
  artifacts:
    when: always
    paths: [reports/latest/]
    reports:
      junit: reports/latest/junit.xml
