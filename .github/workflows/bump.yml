# Opens a pull request when DeepSpeed or torch has a newer release that fits the matrix.
name: Bump

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: bump

jobs:
  # Resolving can run a package's own code, so this job has no right to write.
  bump:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - run: opbake bump > bump.md
      - run: git add --all matrix.yaml locks && git diff --cached --binary > bump.patch
      - uses: actions/upload-artifact@v4
        with:
          name: bump
          path: bump.*

  propose:
    needs: bump
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      actions: write
      contents: write
      pull-requests: write
    env:
      BRANCH: opbake/bump
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          name: bump
          path: ${{ runner.temp }}
      - name: Open or update the pull request, and have it built
        run: |
          [ -s "$RUNNER_TEMP/bump.patch" ] || exit 0
          git apply --index --include=matrix.yaml --include='locks/*' "$RUNNER_TEMP/bump.patch"
          if git fetch origin "$BRANCH" && git diff --cached --quiet FETCH_HEAD; then exit 0; fi
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message 'Bump DeepSpeed and torch'
          git push --force origin "HEAD:refs/heads/$BRANCH"
          gh pr create --head "$BRANCH" --title 'Bump DeepSpeed and torch' --body-file "$RUNNER_TEMP/bump.md" ||
            gh pr edit "$BRANCH" --body-file "$RUNNER_TEMP/bump.md"
          # What the default token pushes or opens starts no workflow. A dispatch does.
          gh workflow run images.yml --ref "$BRANCH"
          gh workflow run tests.yml --ref "$BRANCH"
