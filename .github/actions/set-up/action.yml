name: Set up opbake
description: Puts opbake on the PATH, and for a build makes room and restores what earlier builds saved.
inputs:
  builds:
    description: The id of the target that the job builds, if it builds one.
    default: ""
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.12"
    - shell: bash
      run: |
        python -m venv "$RUNNER_TEMP/opbake"
        "$RUNNER_TEMP/opbake/bin/pip" install --quiet --requirement .github/actions/set-up/requirements.txt
        echo "$RUNNER_TEMP/opbake/bin" >> "$GITHUB_PATH"
    - name: Remove toolchains that no build needs
      if: inputs.builds && runner.environment == 'github-hosted'
      shell: bash
      run: |
        sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/share/swift /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
        docker image prune --all --force
        df -h /var/lib/docker
    - name: Restore the compiler cache, which the job saves after its build
      if: inputs.builds
      uses: actions/cache/restore@v5
      with:
        path: ~/.cache/opbake
        key: opbake-${{ inputs.builds }}@${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: |
          opbake-${{ inputs.builds }}@
          opbake-
    - name: Restore the last release's report, which the summary compares with
      if: inputs.builds
      uses: actions/cache/restore@v5
      with:
        path: dist/${{ inputs.builds }}/report.json
        key: report-${{ inputs.builds }}@${{ github.run_id }}
        restore-keys: report-${{ inputs.builds }}@
