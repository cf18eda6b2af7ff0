# Builds the images that a merge request changes, proposes bumps, and releases from the default branch.
# Add two pipeline schedules: a daily one described as "bump", and a weekly one described as "release".
# Builds need a privileged runner. To choose one, add `tags:` to `.opbake-builds`. ROCm needs 60 GB free.
#
# Variable            Scope      Value
# RELEASE_REPOSITORY             where images go, such as $CI_REGISTRY_IMAGE. Nothing is released until it is set.
# BUMP_TOKEN          bump       an access token with write_repository, which opens the merge requests
# REGISTRY_PASSWORD   release*   with REGISTRY_USER, for a registry other than GitLab's
# AWS_ROLE            release*   with AWS_REGION, for ECR, whose password lasts only 12 hours: a role's ARN
# SIGN                           optional: keyless, a KMS URI, or env://COSIGN_PRIVATE_KEY
# COSIGN_PRIVATE_KEY  release    with COSIGN_PASSWORD
# BUILD_TARGETS                  optional: the only targets to build, such as cuda,cpu
# ARM64_RUNNER                   for arm64 targets: the tag of a runner, such as saas-linux-medium-arm64
# DEVICE_RUNNERS                 optional: accelerators, such as cuda,rocm, that have shell runners with that tag.
#                                On arm64 the tag is cuda-arm64 or cpu-arm64.
# DEVICE_PLATFORMS               optional: linux/amd64 or linux/arm64, if those runners are all of one platform
# SOAK                           optional: how long each image trains there (10m)

.opbake-scripts:
  skip-if-idle: &skip-if-idle |
    ids=$(printenv "IDS_$ACCELERATOR$IDS_SUFFIX") || { echo "No $ACCELERATOR target is selected."; exit 0; }

  require-arm64-runner: &require-arm64-runner |
    if grep --quiet '^IDS_[a-z]*_arm64=' dist/selected.env; then
      : "${ARM64_RUNNER:?Set it to the tag of an arm64 runner, such as saas-linux-medium-arm64.}"
    fi

  # The checkout may go into an image, so jobs write only to dist/, which git ignores, and to a folder outside it.
  make-folders: &make-folders |
    mkdir -p dist
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT

  install-opbake: &install-opbake |
    python3 -m venv "$scratch/venv"
    PATH=$scratch/venv/bin:$PATH
    pip install --quiet --requirement .gitlab/opbake/requirements.txt

  # With no password and no role, the runner's own login stays in use.
  log-in: &log-in |
    registry=${RELEASE_REPOSITORY%%/*}
    if [ -n "$AWS_ROLE" ] && [ -n "$AWS_ID_TOKEN" ]; then
      printenv AWS_ID_TOKEN > "$scratch/token"
      export AWS_ROLE_ARN=$AWS_ROLE AWS_WEB_IDENTITY_TOKEN_FILE=$scratch/token
      login=AWS:$(uvx --from awscli aws ecr get-login-password --region "$AWS_REGION")
    elif [ -n "$REGISTRY_PASSWORD" ]; then
      login=$REGISTRY_USER:$REGISTRY_PASSWORD
    elif [ "$registry" = "$CI_REGISTRY" ]; then
      login=$CI_REGISTRY_USER:$CI_REGISTRY_PASSWORD
    else
      login=
    fi
    if [ "$registry" = docker.io ]; then registry=https://index.docker.io/v1/; fi
    if [ -n "$registry" ] && [ -n "$login" ]; then
      export DOCKER_CONFIG=$scratch REGISTRY_AUTH_FILE=$scratch/config.json
      printf '{"auths": {"%s": {"auth": "%s"}}}' "$registry" "$(printf %s "$login" | base64 -w0)" > "$REGISTRY_AUTH_FILE"
    fi

  # flash-attn takes hours, and GitLab saves no cache for a job that times out. So commands are stopped before that.
  define-in-time: &define-in-time |
    in_time() {
      local left=$((CI_JOB_TIMEOUT * 9 / 10 - SECONDS)) status=0
      if [ "$left" -gt 0 ]; then timeout "$left" "$@" || status=$?; else status=124; fi
      if [ "$status" = 124 ]; then echo "Out of time. Retry this job, and it goes on from what it has compiled." >&2; fi
      return "$status"
    }

  # A push releases what changed since the last release. A schedule, or a run by hand, releases everything.
  select-release: &select-release |
    since=
    if [ "$CI_PIPELINE_SOURCE" = push ]; then
      since=$(python3 -c '
    import json, os, urllib.request
    query = "deployments?environment=release&status=success&order_by=id&sort=desc&per_page=1"
    url = "{CI_API_V4_URL}/projects/{CI_PROJECT_ID}/".format_map(os.environ) + query
    request = urllib.request.Request(url, headers={"JOB-TOKEN": os.environ["CI_JOB_TOKEN"]})
    print(*(deployment["sha"] for deployment in json.load(urllib.request.urlopen(request, timeout=60))))
    ')
    fi
    opbake list --target "${BUILD_TARGETS:-*}" --with-lock --changed-since "$since" --gitlab | tee dist/selected.env

.opbake-rules:
  merge-request: &on-merge-request
    if: $CI_PIPELINE_SOURCE == "merge_request_event"
  bump: &on-bump
    if: $CI_PIPELINE_SOURCE == "schedule" && $CI_PIPELINE_SCHEDULE_DESCRIPTION !~ /release/i
  no-arm64-runner: &only-with-arm64
    if: $ARM64_RUNNER == null || $ARM64_RUNNER == ""
    when: never
  not-a-release: &only-on-release
    if: >-
      $RELEASE_REPOSITORY == null || $RELEASE_REPOSITORY == "" || $CI_COMMIT_BRANCH != $CI_DEFAULT_BRANCH
      || ($CI_PIPELINE_SOURCE == "schedule" && $CI_PIPELINE_SCHEDULE_DESCRIPTION !~ /release/i)
    when: never

.opbake:
  image: docker.io/library/python:3.12
  timeout: 30m
  inherit:
    default: [tags, retry]
  variables:
    GIT_DEPTH: "0" # a project may take its version from git's tags
  before_script: [*make-folders, *install-opbake]

.opbake-accelerators:
  parallel:
    matrix:
      - ACCELERATOR: [cuda, rocm, gaudi, cpu]

.opbake-arm64:
  tags: [$ARM64_RUNNER]
  parallel:
    matrix:
      - ACCELERATOR: [cuda, cpu]
  variables:
    IDS_SUFFIX: _arm64

.opbake-releases:
  rules: [*only-on-release, when: on_success]
  id_tokens:
    AWS_ID_TOKEN:
      aud: sts.amazonaws.com

.opbake-builds:
  extends: [.opbake, .opbake-accelerators]
  stage: build
  image: quay.io/podman/stable
  timeout: 6h
  variables:
    OPBAKE_CACHE_DIR: $CI_PROJECT_DIR/dist/.cache
  before_script:
    - *skip-if-idle
    - dnf install --assumeyes --quiet git-core python3
    - *make-folders
    - *install-opbake
    - *log-in
    - *define-in-time
  cache:
    key: opbake-$ACCELERATOR$IDS_SUFFIX
    paths: [dist/.cache/]
    when: always
  artifacts:
    when: always
    expose_as: evidence
    paths: [dist/]
    exclude: [dist/.cache/**/*]
    reports:
      junit: dist/*/junit.xml

opbake-select:
  extends: .opbake
  stage: .pre
  rules: [*on-merge-request]
  script:
    - >-
      opbake list --target "${BUILD_TARGETS:-*}" --changed-since "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --gitlab
      | tee dist/selected.env
    - *require-arm64-runner
  artifacts: &selection
    reports:
      dotenv: dist/selected.env

opbake-build:
  extends: .opbake-builds
  rules: [*on-merge-request]
  dependencies: [opbake-select]
  interruptible: true
  script:
    - |
      failed=0
      for id in ${ids//,/ }; do
        status=0
        in_time opbake build --target "$id" ${RELEASE_REPOSITORY:+--cache-from "$RELEASE_REPOSITORY"} \
          --summary dist/summary.md || status=$?
        if [ "$status" != 0 ]; then failed=1; fi
        if [ "$status" = 1 ] && [ "$CI_MERGE_REQUEST_SOURCE_BRANCH_NAME" = opbake/bump ]; then
          in_time opbake bisect --target "$id" --good "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --markdown \
            ${RELEASE_REPOSITORY:+--cache-from "$RELEASE_REPOSITORY"} | tee -a dist/summary.md || true
        fi
      done
      opbake cache --prune --keep-days 30
      exit "$failed"

opbake-build-arm64:
  extends: [opbake-build, .opbake-arm64]
  rules: [*only-with-arm64, *on-merge-request]

opbake-scan:
  extends: .opbake
  stage: test
  image: &with-conda docker.io/condaforge/miniforge3
  rules: [*on-merge-request, *only-on-release, when: on_success]
  allow_failure: true
  before_script:
    - if [ -z "$IDS" ]; then exit 0; fi
    - conda install --yes --quiet grype
  script:
    - |
      for id in ${IDS//,/ }; do
        printf '\n### Known vulnerabilities in %s\n\n```\n' "$id"
        grype "sbom:dist/$id/sbom.cdx.json" --sort-by severity || { echo "Not scanned: grype failed."; exit 1; }
        echo '```'
      done | tee dist/vulnerabilities.md
  artifacts:
    when: always
    expose_as: vulnerabilities
    paths: [dist/vulnerabilities.md]

# Resolving can run a package's own code, so this job is in no environment, and gets no secret that is scoped to one.
opbake-bump:
  extends: .opbake
  stage: build
  rules: [*on-bump]
  before_script: [*make-folders, *install-opbake, *log-in]
  script:
    - |
      # An index that cannot be read fails the job, and what could be done is still proposed.
      status=0
      opbake lock > "$scratch/locked.txt" || status=$?
      opbake bump > bump.md || status=$?
      locked=$(sed '/: no pin changed$/d; s/.*locks\//- /' "$scratch/locked.txt")
      if [ -n "$locked" ]; then printf '\n## Locked first\n\n%s\n' "$locked" >> bump.md; fi
      git add --all && git diff --cached --binary -- 'matrix.y*ml' locks > bump.patch
      exit "$status"
  artifacts:
    when: always
    paths: [bump.md, bump.patch]

opbake-propose:
  extends: .opbake
  stage: deploy
  rules:
    - <<: *on-bump
      when: always
  dependencies: [opbake-bump]
  environment:
    name: bump
    action: prepare
  resource_group: opbake-bump
  before_script: []
  script:
    - |
      [ -s bump.patch ] || exit 0
      : "${BUMP_TOKEN:?Set it to an access token with write_repository. A push with the token of a job starts no pipeline.}"
      git apply --index --include='matrix.y*ml' --include='locks/*' bump.patch
      if git fetch origin opbake/bump && git diff --cached --quiet FETCH_HEAD; then exit 0; fi
      git -c user.name=opbake -c user.email="opbake@noreply.$CI_SERVER_HOST" commit --message 'Bump dependencies'
      # A push option holds one line of less than 64 kB. GitLab turns \n back into line breaks.
      description=$(sed 's/$/\\n/' bump.md | tr -d '\n')
      git push --force "${CI_PROJECT_URL/:\/\//://opbake:$BUMP_TOKEN@}.git" HEAD:refs/heads/opbake/bump \
        -o merge_request.create -o merge_request.remove_source_branch \
        -o merge_request.title='Bump dependencies' -o merge_request.description="${description:0:60000}"

opbake-select-release:
  extends: .opbake
  stage: .pre
  rules: [*only-on-release, when: on_success]
  script: [*select-release, *require-arm64-runner]
  artifacts: *selection

opbake-upload:
  extends: [.opbake-builds, .opbake-releases]
  dependencies: [opbake-select-release]
  environment: &reads-the-login
    name: release-images
    action: prepare
  script:
    - >-
      in_time opbake build --target "$ids" --locked --refresh --push "$RELEASE_REPOSITORY" --promote none
      --summary dist/summary.md
    - opbake cache --prune --keep-days 30

opbake-upload-arm64:
  extends: [opbake-upload, .opbake-arm64]
  rules: [*only-with-arm64, *only-on-release, when: on_success]

opbake-device:
  extends: [.opbake, .opbake-accelerators, .opbake-releases]
  stage: test
  timeout: 2h
  tags: [$ACCELERATOR]
  rules:
    - *only-on-release
    - if: $DEVICE_PLATFORMS && $DEVICE_PLATFORMS !~ /amd64/
      when: never
    - &on-cuda-runners
      if: $ACCELERATOR == "cuda" && $DEVICE_RUNNERS =~ /cuda/i
    - if: $ACCELERATOR == "rocm" && $DEVICE_RUNNERS =~ /rocm/i
    - if: $ACCELERATOR == "gaudi" && $DEVICE_RUNNERS =~ /gaudi/i
    - &on-cpu-runners
      if: $ACCELERATOR == "cpu" && $DEVICE_RUNNERS =~ /cpu/i
  dependencies: [opbake-select-release, opbake-upload]
  environment: *reads-the-login
  before_script: [*skip-if-idle, *make-folders, *install-opbake, *log-in]
  script:
    - |
      for id in ${ids//,/ }; do
        opbake verify "$(cat "dist/$id/pushed.txt")" --device --soak "${SOAK:-10m}" --junit "dist/verify/$id.xml"
      done
  artifacts:
    when: always
    paths: [dist/verify/]
    reports:
      junit: dist/verify/*.xml

opbake-device-arm64:
  extends: [opbake-device, .opbake-arm64]
  tags: [$ACCELERATOR-arm64]
  rules:
    - *only-with-arm64
    - *only-on-release
    - if: $DEVICE_PLATFORMS && $DEVICE_PLATFORMS !~ /arm64/
      when: never
    - *on-cuda-runners
    - *on-cpu-runners
  dependencies: [opbake-select-release, opbake-upload-arm64]

opbake-promote:
  extends: [.opbake, .opbake-releases]
  stage: deploy
  image: *with-conda
  dependencies: [opbake-select-release, opbake-upload, opbake-upload-arm64]
  environment: release
  resource_group: opbake-release
  id_tokens:
    SIGSTORE_ID_TOKEN:
      aud: sigstore
  before_script:
    - if [ -n "$SIGN" ]; then conda install --yes --quiet 'cosign>=3'; fi
    - *make-folders
    - *install-opbake
    - *log-in
  script:
    # Another pipeline may have released since this one chose its targets. All that differs from that must be here.
    - *select-release
    - |
      expected=$IDS,$(sed -n 's/^IDS=//p' dist/selected.env)
      if [ "$expected" = , ]; then exit 0; fi
      opbake promote dist --expect "$expected" ${SIGN:+--sign "$SIGN"}
