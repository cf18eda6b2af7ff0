# Opens a pull request when DeepSpeed, torch or a pip: package has a newer release that fits the matrix.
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
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - run: opbake bump > bump.md
      # An index that cannot be read fails the run, and what could move is still proposed.
      - if: ${{ !cancelled() }}
        run: git add --all && git diff --cached --binary -- 'matrix.y*ml' locks > bump.patch
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: bump
          path: bump.*

  propose:
    needs: bump
    if: ${{ !cancelled() }}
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
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          name: bump
          path: ${{ runner.temp }}
      - name: Open or update the pull request, and have it built
        run: |
          [ -s "$RUNNER_TEMP/bump.patch" ] || exit 0
          git apply --index --include='matrix.y*ml' --include='locks/*' "$RUNNER_TEMP/bump.patch"
          if git fetch origin "$BRANCH" && git diff --cached --quiet FETCH_HEAD; then
            # The branch has this bump already. An earlier run may have failed before it opened the pull request.
            proposed=$(gh pr list --head "$BRANCH" --state all --json headRefOid --jq '.[].headRefOid')
            if grep --quiet "$(git rev-parse FETCH_HEAD)" <<< "$proposed"; then exit 0; fi
          else
            git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
              commit --message 'Bump dependencies'
            git push --force origin "HEAD:refs/heads/$BRANCH"
          fi
          if [ -n "$(gh pr list --head "$BRANCH" --json number --jq '.[].number')" ]; then
            gh pr edit "$BRANCH" --body-file "$RUNNER_TEMP/bump.md"
          else
            gh pr create --head "$BRANCH" --title 'Bump dependencies' --body-file "$RUNNER_TEMP/bump.md"
          fi
          # What the default token pushes or opens starts no workflow. A dispatch does.
          gh workflow run images.yml --ref "$BRANCH"
          if grep --quiet --no-messages workflow_dispatch .github/workflows/tests.yml; then
            gh workflow run tests.yml --ref "$BRANCH"
          fi
