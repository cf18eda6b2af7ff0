name: Set up opbake
description: Puts opbake on the PATH, and for a build makes room and restores compiled objects.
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
        make .venv/ready
        echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
    - name: Remove toolchains that no build needs
      if: inputs.builds && runner.environment == 'github-hosted'
      shell: bash
      run: |
        sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/share/swift /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
        docker image prune --all --force
        df -h /var/lib/docker
    - if: inputs.builds
      uses: actions/cache@v4
      with:
        path: ~/.cache/opbake
        key: opbake-${{ inputs.builds }}-${{ github.run_id }}
        restore-keys: |
          opbake-${{ inputs.builds }}-
          opbake-
