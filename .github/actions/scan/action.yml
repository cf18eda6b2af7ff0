name: Scan the SBOMs
description: Runs grype on the SBOM of each image that this run built, and shows the result in the run's summary.
runs:
  using: composite
  steps:
    - uses: actions/download-artifact@v8
      with:
        pattern: evidence-*
        path: evidence
    - id: grype
      continue-on-error: true
      uses: anchore/scan-action/download-grype@v7
    - shell: bash
      env:
        GRYPE: ${{ steps.grype.outputs.cmd || 'grype' }}
      run: |
        # A single artifact is unpacked without a folder of its own.
        shopt -s nullglob globstar
        for sbom in evidence/**/sbom.cdx.json; do
          printf '\n### Known vulnerabilities in %s\n\n' "$(jq --raw-output .metadata.component.name "$sbom")"
          if "$GRYPE" "sbom:$sbom" --sort-by severity > found.txt; then
            printf '```\n%s\n```\n' "$(sed -n '1,200p; 201s/.*/Less severe ones are in the log./p' found.txt)"
            cat found.txt >&2
          else
            echo "**Not scanned:** grype failed. The log says why."
          fi
        done >> "$GITHUB_STEP_SUMMARY"
