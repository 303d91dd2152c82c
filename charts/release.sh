#!/usr/bin/env bash
# Publishes the image as REGISTRY/phasegate and the chart as oci://REGISTRY/charts/phasegate.
# Needs docker buildx and helm, both logged in to the registry.
set -euo pipefail
cd "$(dirname "$0")/.."

registry=${1:-}
registry=${registry%/}
# A name without a host would go to Docker Hub, under an account that may be someone else's.
if ! [[ $registry =~ ^(localhost|[a-z0-9-]+[.:][a-z0-9.:-]+)(/[a-z0-9._-]+)*$ ]]; then
  echo "Name a registry, starting with its host: make release REGISTRY=registry.example.com/team" >&2
  exit 2
fi

version=$(sed -n 's/^version: //p' charts/phasegate/Chart.yaml)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The chart is packaged first and pushed last, so a failure leaves no chart without its image.
cp -RL charts/phasegate "$work"
sed "s|repository: localhost/phasegate|repository: $registry/phasegate|" \
  charts/phasegate/values.yaml >"$work/phasegate/values.yaml"
helm package "$work/phasegate" --destination "$work"

docker buildx build --platform "${PLATFORMS:-linux/amd64,linux/arm64}" \
  --tag "$registry/phasegate:$version" --push .
helm push "$work/phasegate-$version.tgz" "oci://$registry/charts"

echo "Install it with:"
echo "  helm install phasegate oci://$registry/charts/phasegate --version $version -n phasegate --create-namespace"
