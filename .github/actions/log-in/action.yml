name: Log in to the registry
description: Saves a login for Docker and opbake. With no password and no role, the runner's own login stays in use.
inputs:
  repository:
    description: Where the images go.
    required: true
  user:
    description: The user name.
    default: ""
  password:
    description: The password. GitHub's own registry needs none.
    default: ""
  aws-role:
    description: For ECR, the ARN of a role that trusts this repository.
    default: ""
  aws-region:
    description: For ECR, the registry's region.
    default: ""
runs:
  using: composite
  steps:
    # ECR's password lasts 12 hours, so each job gets its own.
    - if: inputs.aws-role
      uses: aws-actions/configure-aws-credentials@v6
      with:
        role-to-assume: ${{ inputs.aws-role }}
        aws-region: ${{ inputs.aws-region }}
    - if: inputs.aws-role
      uses: aws-actions/amazon-ecr-login@v2
    - if: ${{ !inputs.aws-role }}
      shell: bash
      env:
        REPOSITORY: ${{ inputs.repository }}
        REGISTRY_USER: ${{ inputs.user || github.actor }}
        PASSWORD: ${{ inputs.password }}
        TOKEN: ${{ github.token }}
      run: |
        registry=${REPOSITORY%%/*}
        # The job's token can write to this repository, so it goes to no registry but GitHub's.
        case $registry in ghcr.io | "containers.${GITHUB_SERVER_URL#*://}") PASSWORD=${PASSWORD:-$TOKEN} ;; esac
        if [ -n "$PASSWORD" ]; then
          docker login --username "$REGISTRY_USER" --password-stdin "$registry" <<< "$PASSWORD"
          echo "LOGGED_IN=true" >> "$GITHUB_ENV"
        else
          echo "::notice::Neither REGISTRY_PASSWORD nor AWS_ROLE is set, so $registry gets only the runner's own login."
        fi
