# Builds and verifies the images that a pull request changes. It uses no secret, so it is safe for forks.
# It reuses the layers in RELEASE_REPOSITORY, if that is public or on GitHub's own registry.
name: Images

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: images-${{ github.ref }}
  cancel-in-progress: true

env:
  OPBAKE_ENGINE: docker
  REPOSITORY: ${{ vars.RELEASE_REPOSITORY }}
  TARGETS: ${{ vars.BUILD_TARGETS || '*' }}
  BASE: origin/${{ github.base_ref || github.event.repository.default_branch }}

jobs:
  select:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    outputs:
      matrix: ${{ steps.targets.outputs.matrix }}
      ids: ${{ steps.targets.outputs.ids }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - id: targets
        run: opbake list --target "$TARGETS" --changed-since "$BASE" --github >> "$GITHUB_OUTPUT"

  build:
    needs: select
    if: needs.select.outputs.ids
    # A fork's code never runs on your own runner.
    runs-on: >-
      ${{ matrix.platform == 'linux/arm64'
      && (!github.event.pull_request.head.repo.fork && vars.BUILD_RUNNER_ARM64 || 'ubuntu-24.04-arm')
      || !github.event.pull_request.head.repo.fork && vars.BUILD_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 360
    permissions:
      contents: read
      packages: read
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.select.outputs.matrix) }}
    env:
      TARGET: ${{ matrix.id }}
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # a project may take its version from git's tags
          persist-credentials: false
      - uses: ./.github/actions/set-up
        with:
          builds: ${{ matrix.id }}
      - id: login
        if: startsWith(vars.RELEASE_REPOSITORY, 'ghcr.io/') && !github.event.pull_request.head.repo.fork
        env:
          PASSWORD: ${{ github.token }}
        run: printenv PASSWORD | docker login --username "$GITHUB_ACTOR" --password-stdin ghcr.io
      # flash-attn takes hours. The build is stopped before the job is, which leaves time to save what it has compiled.
      - id: build
        run: |
          timeout 330m opbake build --target "$TARGET" --platform "$PLATFORM" ${REPOSITORY:+--cache-from "$REPOSITORY"} \
            --summary "$GITHUB_STEP_SUMMARY" || { echo "status=$?" >> "$GITHUB_OUTPUT"; exit 1; }
      - if: failure() && steps.build.outputs.status == '124'
        run: echo "::error::The build ran out of time. Run this job again, and it goes on from what it has compiled."
      - if: always()
        run: opbake cache --prune --keep-days 30
      - if: always()
        uses: actions/cache/save@v5
        with:
          path: ~/.cache/opbake
          key: opbake-${{ matrix.id }}@${{ github.run_id }}-${{ github.run_attempt }}
      - name: Find the change that broke the bump
        if: failure() && steps.build.outputs.status == '1' && (github.head_ref || github.ref_name) == 'opbake/bump'
        run: |
          opbake bisect --target "$TARGET" --good "$(git merge-base "$BASE" HEAD)" --markdown \
            ${REPOSITORY:+--cache-from "$REPOSITORY"} > "dist/$TARGET/bisect.md" || true
          cat "dist/$TARGET/bisect.md" >> "$GITHUB_STEP_SUMMARY"
      - if: always() && steps.login.outcome == 'success'
        run: docker logout ghcr.io
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: evidence-${{ matrix.id }}
          path: dist/${{ matrix.id }}
          overwrite: true # a job that is run again replaces what it left

  scan:
    needs: build
    if: ${{ !cancelled() && needs.build.result != 'skipped' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    continue-on-error: true
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/scan

  # GitHub attaches no dispatched run to a pull request. This job can write, so it runs none of the branch's code.
  report:
    needs: [select, build]
    if: always() && github.event_name == 'workflow_dispatch' && github.ref_name == 'opbake/bump'
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      pull-requests: write
      statuses: write
    env:
      GH_REPO: ${{ github.repository }}
      GH_TOKEN: ${{ github.token }}
      RUN_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
      STATE: >-
        ${{ needs.select.result == 'success' && (needs.build.result == 'success' || !needs.select.outputs.ids)
        && 'success' || 'failure' }}
    steps:
      - run: gh api "repos/$GH_REPO/statuses/$GITHUB_SHA" -f context=Images -f state="$STATE" -f target_url="$RUN_URL"
      - if: ${{ !cancelled() }}
        uses: actions/download-artifact@v8
        with:
          pattern: evidence-*
          path: evidence
      - if: ${{ !cancelled() }}
        run: |
          shopt -s nullglob globstar
          printf 'Images of %s: **%s**. [The run](%s) has the logs and the scan.\n' "$GITHUB_SHA" "$STATE" "$RUN_URL" > all.md
          for file in evidence/**/bisect.md evidence/**/summary.md; do
            printf '\n%s\n' "$(cat "$file")" >> all.md
          done
          # GitHub refuses a comment of more than 65,536 characters.
          head --bytes 60000 all.md | gh pr comment "$GITHUB_REF_NAME" --body-file -
