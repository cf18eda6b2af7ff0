# Publishes what changed since the last release; started by hand, it publishes everything.
# It does nothing until the variable RELEASE_REPOSITORY is set.
#
# RELEASE_REPOSITORY   where images go, such as ghcr.io/acme/train
# REGISTRY_USER        with the secret REGISTRY_PASSWORD, for a registry other than GitHub's
# BUILD_RUNNER         optional: the label of a larger runner
# DEVICE_RUNNERS       optional: accelerators, such as cuda,rocm, that have self-hosted runners with that label
# SOAK                 optional: how long each image trains there (10m)
# ATTEST               optional: true or false. By default, only a public repository attests its images.
name: Release

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency: release

env:
  OPBAKE_ENGINE: docker
  REPOSITORY: ${{ vars.RELEASE_REPOSITORY }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}

jobs:
  select:
    if: vars.RELEASE_REPOSITORY && github.ref == 'refs/heads/main'
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      actions: read
      contents: read
    outputs:
      matrix: ${{ steps.targets.outputs.matrix }}
      ids: ${{ steps.targets.outputs.ids }}
      device-matrix: ${{ steps.on-devices.outputs.matrix }}
      device-ids: ${{ steps.on-devices.outputs.ids }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - id: last
        if: github.event_name == 'push'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          commit=$(gh run list --workflow release.yml --branch main --status success --limit 1 --json headSha --jq '.[].headSha')
          echo "commit=$commit" >> "$GITHUB_OUTPUT"
      - id: targets
        env:
          SINCE: ${{ steps.last.outputs.commit }}
        run: opbake list --changed-since "$SINCE" --github >> "$GITHUB_OUTPUT"
      - id: on-devices
        if: vars.DEVICE_RUNNERS
        env:
          SINCE: ${{ steps.last.outputs.commit }}
          ACCELERATORS: ${{ vars.DEVICE_RUNNERS }}
        run: opbake list --changed-since "$SINCE" --accel "$ACCELERATORS" --github >> "$GITHUB_OUTPUT"

  build:
    needs: select
    if: needs.select.outputs.ids
    runs-on: ${{ vars.BUILD_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 120
    permissions:
      attestations: write
      contents: read
      id-token: write
      packages: write
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.select.outputs.matrix) }}
    env:
      TARGET: ${{ matrix.id }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # a project may take its version from git's tags
          persist-credentials: false
      - uses: ./.github/actions/set-up
        with:
          builds: ${{ matrix.id }}
      - &log-in
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: printenv PASSWORD | docker login --username "$REGISTRY_USER" --password-stdin "${REPOSITORY%%/*}"
      - run: opbake build --target "$TARGET" --locked --refresh --push "$REPOSITORY" --promote none --summary "$GITHUB_STEP_SUMMARY"
      - run: opbake cache --prune --keep-days 30
      - id: pushed
        run: |
          IFS=@ read -r name digest < "dist/$TARGET/pushed.txt"
          printf 'name=%s\ndigest=%s\n' "$name" "$digest" >> "$GITHUB_OUTPUT"
      # GitHub offers attestations to private repositories only on its Enterprise plan.
      - if: vars.ATTEST == 'true' || (vars.ATTEST != 'false' && !github.event.repository.private)
        uses: actions/attest-build-provenance@v4
        with:
          subject-name: ${{ steps.pushed.outputs.name }}
          subject-digest: ${{ steps.pushed.outputs.digest }}
          push-to-registry: true
      - uses: actions/cache/save@v5
        with:
          path: dist/${{ matrix.id }}/report.json
          key: report-${{ matrix.id }}@${{ github.run_id }}
      # A self-hosted runner would keep the password for the next job.
      - &log-out
        if: always()
        run: docker logout "${REPOSITORY%%/*}"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: evidence-${{ matrix.id }}
          path: dist/${{ matrix.id }}

  device:
    needs: [select, build]
    if: needs.select.outputs.device-ids
    runs-on: [self-hosted, "${{ matrix.accelerator }}"]
    timeout-minutes: 120
    permissions:
      contents: read
      packages: read
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.select.outputs.device-matrix) }}
    env:
      TARGET: ${{ matrix.id }}
      SOAK: ${{ vars.SOAK || '10m' }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - *log-in
      - uses: actions/download-artifact@v8
        with:
          name: evidence-${{ matrix.id }}
          path: evidence
      - run: opbake verify "$(cat evidence/pushed.txt)" --device --soak "$SOAK" --junit dist/device.xml
      - *log-out
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: device-${{ matrix.id }}
          path: dist

  promote:
    needs: [select, build, device]
    if: >-
      !cancelled() && needs.build.result == 'success'
      && (needs.device.result == 'success' || !needs.select.outputs.device-ids)
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
      packages: write
    env:
      SELECTED: ${{ needs.select.outputs.ids }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - *log-in
      - uses: actions/download-artifact@v8
        with:
          pattern: evidence-*
          path: evidence
      - run: opbake promote evidence --expect "$SELECTED"
      - *log-out
