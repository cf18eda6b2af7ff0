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
        env:
          SINCE: origin/${{ github.base_ref || github.event.repository.default_branch }}
        run: opbake list --changed-since "$SINCE" --github >> "$GITHUB_OUTPUT"

  build:
    needs: select
    if: needs.select.outputs.ids
    # A fork's code never runs on your own runner.
    runs-on: ${{ !github.event.pull_request.head.repo.fork && vars.BUILD_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 120
    permissions:
      contents: read
      packages: read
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
      - id: login
        if: startsWith(vars.RELEASE_REPOSITORY, 'ghcr.io/') && !github.event.pull_request.head.repo.fork
        env:
          PASSWORD: ${{ github.token }}
        run: printenv PASSWORD | docker login --username "$GITHUB_ACTOR" --password-stdin ghcr.io
      - run: opbake build --target "$TARGET" ${REPOSITORY:+--cache-from "$REPOSITORY"} --summary "$GITHUB_STEP_SUMMARY"
      - run: opbake cache --prune --keep-days 30
      - if: always() && steps.login.outcome == 'success'
        run: docker logout ghcr.io
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: evidence-${{ matrix.id }}
          path: dist/${{ matrix.id }}
