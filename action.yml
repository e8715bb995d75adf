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
    description: The name of the uploaded report. Each job of a workflow needs its own, and keeps its results under it.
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
    # uv's Python runs on any Linux as it is. That of setup-python needs Ubuntu and a library path.
    - uses: astral-sh/setup-uv@v7
      with:
        enable-cache: false
    - name: Install perfgate
      id: install
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      run: |
        cards=$(grep -lsE '^0x(03|12)' /sys/bus/pci/devices/*/class | sed 's/class$/device/' | xargs -r cat | sort -u || true)
        echo "cards=$(cksum <<<"$cards" | cut -d' ' -f1)" >>"$GITHUB_OUTPUT"
        echo "runner=$(cksum <<<"$RUNNER_NAME" | cut -d' ' -f1)" >>"$GITHUB_OUTPUT"
        cd "$RUNNER_TEMP"
        uv venv --quiet --clear --no-project --python ">=3.11,<3.15" perfgate
        uv pip install --quiet --python perfgate "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - uses: actions/cache/restore@v5
      id: stacks
      with:
        path: ${{ runner.temp }}/perfgate-cache/stacks
        key: perfgate-stacks/${{ runner.os }}-${{ runner.arch }}/${{ inputs.artifact }}/${{ hashFiles(inputs.matrix) }}
        restore-keys: |
          perfgate-stacks/${{ runner.os }}-${{ runner.arch }}/${{ inputs.artifact }}/
          perfgate-stacks/${{ runner.os }}-${{ runner.arch }}/
    # `baseline accept` keeps a copy of the driver, which the gate of a later job duels with.
    # Other nodes keep other drivers, so this runner's own come first, and then those of like cards.
    - uses: actions/cache/restore@v5
      id: drivers
      with:
        path: ${{ runner.temp }}/perfgate-cache/drivers
        key: perfgate-drivers-${{ runner.os }}-${{ runner.arch }}-${{ steps.install.outputs.cards }}-${{ steps.install.outputs.runner }}-${{ github.run_id }}
        restore-keys: |
          perfgate-drivers-${{ runner.os }}-${{ runner.arch }}-${{ steps.install.outputs.cards }}-${{ steps.install.outputs.runner }}-
          perfgate-drivers-${{ runner.os }}-${{ runner.arch }}-${{ steps.install.outputs.cards }}-
          perfgate-drivers-${{ runner.os }}-${{ runner.arch }}-
    # Each job carries its own results on, so that jobs which run side by side lose none.
    - uses: actions/cache/restore@v5
      id: results
      with:
        path: perfgate-results
        key: perfgate-results/${{ inputs.artifact }}/${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: perfgate-results/${{ inputs.artifact }}/
    - name: Run perfgate
      id: run
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        MATRIX: ${{ inputs.matrix }}
      run: |
        export PERFGATE_CACHE="$RUNNER_TEMP/perfgate-cache" PERFGATE_CACHE_LIMIT="${PERFGATE_CACHE_LIMIT:-6GiB}"
        export PERFGATE_RESULTS="${PERFGATE_RESULTS:-$PWD/perfgate-results}" PERFGATE_RESULTS_LIMIT="${PERFGATE_RESULTS_LIMIT:-100MB}"
        mapfile -t words < <(xargs printf '%s\n' <<<"$ARGS")
        perfgate=$RUNNER_TEMP/perfgate/bin/perfgate report=$RUNNER_TEMP/perfgate-report
        # A command gets only the flags that it has, and keeps those that it was given.
        help=$("$perfgate" "${words[@]}" --help 2>/dev/null || true)
        given() { printf '%s\n' "${words[@]}" | grep -E -- "^($1)" >/dev/null; }
        if [ "$MATRIX" != matrix.yaml ] && [[ $help == *--matrix* ]] && ! given '-m|--matrix'; then words+=(-m "$MATRIX"); fi
        if [[ $help == *"--out DIR"* ]] && ! given --out; then words+=(--out "$report"); fi
        if [ "${words[0]}" = selftest ] && ! given '-o|--out'; then words+=(--out "$report/selftest.json"); fi
        kept() { ls "$PERFGATE_CACHE/drivers" 2>/dev/null || true; }
        results() { ls perfgate-results 2>/dev/null || true; }
        before=$(kept) earlier=$(results) code=0
        # A gate that is cancelled may have kept a regression already.
        tell() { if [ "$(results)" != "$earlier" ]; then echo "results=$(results | cksum | cut -d' ' -f1)" >>"$GITHUB_OUTPUT"; fi; }
        trap tell EXIT
        "$perfgate" "${words[@]}" || code=$?
        echo "exit-code=$code" >>"$GITHUB_OUTPUT"
        if [ "$(kept)" != "$before" ]; then echo "kept=$(kept | cksum | cut -d' ' -f1)" >>"$GITHUB_OUTPUT"; fi
        exit "$code"
    # A red result matters most, since without it the grid would show the pass before it.
    - uses: actions/cache/save@v5
      if: ${{ always() && steps.run.outputs.results }}
      with:
        path: perfgate-results
        key: ${{ steps.results.outputs.cache-primary-key }}-${{ steps.run.outputs.results }}
    - uses: actions/upload-artifact@v7
      if: ${{ always() }}
      with:
        if-no-files-found: ignore
        name: ${{ inputs.artifact }}-results
        path: perfgate-results
        retention-days: 14
    # A red build is the one that is run again, so it saves its stacks too.
    - uses: actions/cache/save@v5
      if: ${{ !cancelled() && steps.stacks.outputs.cache-hit != 'true' }}
      with:
        path: ${{ runner.temp }}/perfgate-cache/stacks
        key: ${{ steps.stacks.outputs.cache-primary-key }}
    - uses: actions/cache/save@v5
      if: ${{ !cancelled() && steps.run.outputs.kept }}
      with:
        path: ${{ runner.temp }}/perfgate-cache/drivers
        key: ${{ steps.drivers.outputs.cache-primary-key }}-${{ steps.run.outputs.kept }}
    - uses: actions/upload-artifact@v7
      if: ${{ !cancelled() }}
      with:
        if-no-files-found: ignore
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/perfgate-report
