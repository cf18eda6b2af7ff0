name: Tests

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: make test
      - run: make test-full TESTS="tests/unit tests/engines tests/promise"

  workflows:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: go run github.com/rhysd/actionlint/cmd/actionlint@v1.7.12

  # GitHub attaches no dispatched run to a pull request.
  report:
    needs: [test, workflows]
    if: always() && github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      statuses: write
    env:
      GH_TOKEN: ${{ github.token }}
      RUN_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
      STATE: ${{ needs.test.result == 'success' && needs.workflows.result == 'success' && 'success' || 'failure' }}
    steps:
      - run: gh api "repos/$GITHUB_REPOSITORY/statuses/$GITHUB_SHA" -f context=Tests -f state="$STATE" -f target_url="$RUN_URL"
