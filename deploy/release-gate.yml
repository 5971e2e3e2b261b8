# A GitHub Actions workflow that gates a build. Copy it to .github/workflows/, and run it once the build is deployed.
# The study holds the baseline and the paid calls, so it lives on the runner's own disk.
name: release gate

on:
  workflow_dispatch:
    inputs:
      target:
        description: A name under targets in the study's dan.yaml
        required: true

permissions: {}

jobs:
  gate:
    runs-on: self-hosted  # with dan installed
    env:
      DAN_HOME: /srv/dan/study
      DAN_VAULT_KEY_FILE: /srv/dan/vault.key
      TARGET: ${{ inputs.target }}
      BUILD: ${{ github.sha }}
    steps:
      - name: Measure and decide
        run: dan ci "$TARGET" --build "$BUILD" --out gate
        env:
          MODEL_API_KEY: ${{ secrets.MODEL_API_KEY }}  # as api_key_env names it
      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('gate/summary.md') != '' }}
        run: cat gate/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the evidence, which holds no hazardous text
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: gate
          path: gate
