# Publishes what changed since the last release. Weekly, and when started by hand, it publishes everything,
# with the newest OS updates. It does nothing until the variable RELEASE_REPOSITORY is set.
#
# RELEASE_REPOSITORY   where images go, such as ghcr.io/acme/train
# REGISTRY_USER        with the secret REGISTRY_PASSWORD, for a registry other than GitHub's
# AWS_ROLE             with AWS_REGION, for ECR, whose password lasts only 12 hours: the ARN of a role that may push
# SIGN                 optional: keyless, a KMS URI, or env://COSIGN_PRIVATE_KEY with that secret and COSIGN_PASSWORD
# BUILD_RUNNER         optional: the label of a larger runner. ROCm needs one with 60 GB free.
# BUILD_RUNNER_ARM64   optional: the label of a runner for arm64 targets (ubuntu-24.04-arm)
# BUILD_TARGETS        optional: the only targets to build, such as cuda,cpu
# DEVICE_RUNNERS       optional: accelerators, such as cuda,rocm, that have self-hosted runners with that label
# DEVICE_PLATFORMS     optional: linux/amd64 or linux/arm64, if those runners are all of one platform
# SOAK                 optional: how long each image trains there (10m)
# ATTEST               optional: true or false. By default, only a public repository attests its images.
name: Release

on:
  push:
    branches: [main]
  schedule:
    - cron: "43 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency: release

env:
  OPBAKE_ENGINE: docker
  REPOSITORY: ${{ vars.RELEASE_REPOSITORY }}
  TARGETS: ${{ vars.BUILD_TARGETS || '*' }}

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
        run: opbake list --target "$TARGETS" --with-lock --changed-since "$SINCE" --github >> "$GITHUB_OUTPUT"
      - id: on-devices
        if: vars.DEVICE_RUNNERS
        env:
          SINCE: ${{ steps.last.outputs.commit }}
          ACCELERATORS: ${{ vars.DEVICE_RUNNERS }}
          PLATFORMS: ${{ vars.DEVICE_PLATFORMS }}
        run: |
          opbake list --target "$TARGETS" --with-lock --changed-since "$SINCE" --accel "$ACCELERATORS" \
            --platform "$PLATFORMS" --github >> "$GITHUB_OUTPUT"

  build:
    needs: select
    if: needs.select.outputs.ids
    runs-on: >-
      ${{ matrix.platform == 'linux/arm64' && (vars.BUILD_RUNNER_ARM64 || 'ubuntu-24.04-arm')
      || vars.BUILD_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 360
    permissions:
      artifact-metadata: write
      attestations: write
      contents: read
      id-token: write
      packages: write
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
      - &log-in
        uses: ./.github/actions/log-in
        with:
          repository: ${{ vars.RELEASE_REPOSITORY }}
          user: ${{ vars.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
          aws-role: ${{ vars.AWS_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      # flash-attn takes hours. The build is stopped before the job is, which leaves time to save what it has compiled.
      - id: build
        run: |
          timeout 330m opbake build --target "$TARGET" --platform "$PLATFORM" --locked --refresh --push "$REPOSITORY" \
            --promote none --summary "$GITHUB_STEP_SUMMARY" || { echo "status=$?" >> "$GITHUB_OUTPUT"; exit 1; }
      - if: failure() && steps.build.outputs.status == '124'
        run: echo "::error::The build ran out of time. Run this job again, and it goes on from what it has compiled."
      - if: always()
        run: opbake cache --prune --keep-days 30
      - if: always()
        uses: actions/cache/save@v5
        with:
          path: ~/.cache/opbake
          key: opbake-${{ matrix.id }}@${{ github.run_id }}-${{ github.run_attempt }}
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
        if: always() && env.LOGGED_IN
        run: docker logout "${REPOSITORY%%/*}"
      - if: ${{ !cancelled() }}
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

  device:
    needs: [select, build]
    if: needs.select.outputs.device-ids
    runs-on: [self-hosted, "${{ matrix.accelerator }}", "${{ matrix.platform == 'linux/arm64' && 'ARM64' || 'X64' }}"]
    timeout-minutes: 120
    permissions:
      contents: read
      id-token: write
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
    timeout-minutes: 20
    permissions:
      contents: read
      id-token: write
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
      - if: vars.SIGN
        uses: sigstore/cosign-installer@v4.1.2
      - env:
          SIGN: ${{ vars.SIGN }}
          COSIGN_PRIVATE_KEY: ${{ secrets.COSIGN_PRIVATE_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: opbake promote evidence --expect "$SELECTED" ${SIGN:+--sign "$SIGN"}
      - *log-out
