# docs/releasing.md describes this.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Require a registry
        run: test -n "$REGISTRY" || { echo "Set the repository's variable REGISTRY, as docs/releasing.md says." >&2; exit 1; }
      # An owner's name may have capitals, and an image's may not.
      - run: scripts/package-release "$GITHUB_REF_NAME" "$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/moorage" dist
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: dist
          path: dist
          if-no-files-found: error

  test:
    needs: package
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yaml

  push:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: dist
          path: dist
      - name: Prepare to build for both architectures
        run: |
          sudo apt-get update -qq
          sudo apt-get install --yes -qq qemu-user-static
          docker buildx create --use
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Push the image, and then the chart that names it
        run: |
          owner=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,} version=${GITHUB_REF_NAME#v}
          docker buildx build --push --platform linux/amd64,linux/arm64 \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --tag "$owner/moorage:$version" .
          helm push "dist/moorage-$version.tgz" "oci://$owner/charts"

  release:
    needs: push
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: dist
          path: dist
      - name: Publish the wheel and the chart as a release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          files=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --title "$GITHUB_REF_NAME" \
            --notes "See the [changelog]($files/CHANGELOG.md) and the [upgrade notes]($files/docs/upgrading.md)."
