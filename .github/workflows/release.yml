# Publishes a release when a tag such as v1.2.3 is pushed. See docs/development.md.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
  packages: write
jobs:
  release:
    runs-on: ubuntu-24.04
    env:
      HOST: ${{ vars.REGISTRY_HOST }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check the tag
        run: |
          : "${HOST:?set the variable REGISTRY_HOST of this repository to the container registry of GitHub}"
          version=$(sed -n 's/^version: //p' helm/Chart.yaml)
          [[ $GITHUB_REF_NAME == "v$version" ]] ||
            { echo "the tag is $GITHUB_REF_NAME, but helm/Chart.yaml has $version" >&2; exit 1; }
          printf '%s\n' "VERSION=$version" "REGISTRY=$HOST/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - name: Make room for the GPU image
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /opt/hostedtoolcache
      - name: Build
        run: |
          sudo make dist REGISTRY="$REGISTRY" \
            RELEASE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - name: Push the images and the chart
        run: |
          docker login "$HOST" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for name in operator worker gpu-worker driver; do
            docker load --input "build/dist/tensor-$name-$VERSION-image.tar"
            docker push "$REGISTRY/tensor-$name:$VERSION"
          done
          helm registry login "$HOST" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "build/dist/tensor-operator-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Publish the files
        # A release's file may have 2 GiB at most, so the GPU image is in the registry alone.
        run: |
          sudo rm "build/dist/tensor-gpu-worker-$VERSION-image.tar"
          sudo sed -i /tensor-gpu-worker/d build/dist/SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes build/dist/*
