name: perfgate
description: Fail the build on a GPU driver's or a kernel's performance regression.
inputs:
  args:
    description: What follows `perfgate`, such as `gate --against origin/main`. Split as by a shell, but not expanded.
    default: gate
  matrix:
    description: The matrix file.
    default: matrix.yaml
  artifact:
    description: The name of the uploaded report. Each job of a workflow needs its own.
    default: perfgate-report
  extras:
    description: perfgate's extras, such as `cuda` or `sycl`.
    default: ""
outputs:
  exit-code:
    description: 0 pass, 1 regression, 2 bad input, 3 inconclusive, 4 broken.
    value: ${{ steps.run.outputs.exit-code }}
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      id: python
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install perfgate
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/perfgate"
        "$RUNNER_TEMP/perfgate/bin/pip" install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - uses: actions/cache/restore@v4
      id: stacks
      with:
        path: ${{ runner.temp }}/perfgate-cache/stacks
        key: perfgate-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles(inputs.matrix) }}
        restore-keys: perfgate-${{ runner.os }}-${{ runner.arch }}-
    # `baseline accept` keeps a copy of the driver, which the gate of a later job duels with.
    - uses: actions/cache/restore@v4
      id: drivers
      with:
        path: ${{ runner.temp }}/perfgate-cache/drivers
        key: perfgate-drivers-${{ runner.os }}-${{ runner.arch }}-${{ github.run_id }}
        restore-keys: perfgate-drivers-${{ runner.os }}-${{ runner.arch }}-
    - name: Run perfgate
      id: run
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        MATRIX: ${{ inputs.matrix }}
      run: |
        export PERFGATE_CACHE="$RUNNER_TEMP/perfgate-cache" PERFGATE_CACHE_LIMIT="${PERFGATE_CACHE_LIMIT:-6GiB}"
        mapfile -t words < <(xargs printf '%s\n' <<<"$ARGS")
        if [ "$MATRIX" != matrix.yaml ]; then words+=(-m "$MATRIX"); fi
        case "${words[0]}" in
          init | baseline) ;;   # These write no report.
          *) words+=(--out "$RUNNER_TEMP/perfgate-report") ;;
        esac
        kept() { ls "$PERFGATE_CACHE/drivers" 2>/dev/null || true; }
        before=$(kept) code=0
        "$RUNNER_TEMP/perfgate/bin/perfgate" "${words[@]}" || code=$?
        echo "exit-code=$code" >>"$GITHUB_OUTPUT"
        if [ "$(kept)" != "$before" ]; then echo "kept=$(kept | cksum | cut -d' ' -f1)" >>"$GITHUB_OUTPUT"; fi
        exit "$code"
    # A red build is the one that is run again, so it saves its stacks too.
    - uses: actions/cache/save@v4
      if: ${{ !cancelled() && steps.stacks.outputs.cache-hit != 'true' }}
      with:
        path: ${{ runner.temp }}/perfgate-cache/stacks
        key: ${{ steps.stacks.outputs.cache-primary-key }}
    - uses: actions/cache/save@v4
      if: ${{ !cancelled() && steps.run.outputs.kept }}
      with:
        path: ${{ runner.temp }}/perfgate-cache/drivers
        key: ${{ steps.drivers.outputs.cache-primary-key }}-${{ steps.run.outputs.kept }}
    - uses: actions/upload-artifact@v4
      if: ${{ !cancelled() }}
      with:
        if-no-files-found: ignore
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/perfgate-report
