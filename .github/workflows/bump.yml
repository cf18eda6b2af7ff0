# Opens a pull request when DeepSpeed, torch or a pip: package has a newer release that fits the matrix,
# or when a target lacks its lock or a base its digest.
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
    permissions:
      contents: read
      packages: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - name: Log in, to read the digest of a private base
        if: startsWith(vars.RELEASE_REPOSITORY, 'ghcr.io/')
        env:
          PASSWORD: ${{ github.token }}
        run: printenv PASSWORD | docker login --username "$GITHUB_ACTOR" --password-stdin ghcr.io
      # An index that cannot be read fails the run, and what could be done is still proposed.
      - name: Make missing locks, and fill in missing digests
        run: opbake lock > "$RUNNER_TEMP/locked.txt"
      - if: ${{ !cancelled() }}
        run: opbake bump > bump.md
      - if: ${{ !cancelled() }}
        run: |
          locked=$(sed '/: no pin changed$/d; s/.*locks\//- /' "$RUNNER_TEMP/locked.txt")
          if [ -n "$locked" ]; then printf '\n## Locked first\n\n%s\n' "$locked" >> bump.md; fi
          git add --all && git diff --cached --binary -- 'matrix.y*ml' locks > bump.patch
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
      statuses: write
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
            commit=$(git rev-parse FETCH_HEAD)
            proposed=$(gh pr list --head "$BRANCH" --state all --json headRefOid --jq '.[].headRefOid')
            if grep --quiet "$commit" <<< "$proposed"; then exit 0; fi
          else
            git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
              commit --message 'Bump dependencies'
            git push --force origin "HEAD:refs/heads/$BRANCH"
            commit=$(git rev-parse HEAD)
          fi
          runs="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions?query=branch:$BRANCH"
          printf '\n[The runs on this branch](%s)\n' "$runs" >> "$RUNNER_TEMP/bump.md"
          if [ -n "$(gh pr list --head "$BRANCH" --json number --jq '.[].number')" ]; then
            gh pr edit "$BRANCH" --body-file "$RUNNER_TEMP/bump.md"
          else
            gh pr create --head "$BRANCH" --title 'Bump dependencies' --body-file "$RUNNER_TEMP/bump.md"
          fi
          # What the default token pushes or opens starts no workflow. A dispatch does, and that run sets this status.
          gh api "repos/$GITHUB_REPOSITORY/statuses/$commit" -f context=Images -f state=pending -f target_url="$runs"
          gh workflow run images.yml --ref "$BRANCH"
          if grep --quiet --no-messages workflow_dispatch .github/workflows/tests.yml; then
            gh workflow run tests.yml --ref "$BRANCH"
          fi
