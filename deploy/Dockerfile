# From the repository's root: docker build -f deploy/Dockerfile -t gradmesh .
# The image has the command and nothing else, so it trains on the CPU only.

FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# Without the tag, the command would need a C library to load a GPU driver with.
RUN CGO_ENABLED=0 go build -tags nocuda -trimpath -o /image/bin/gradmesh ./cmd/gradmesh
# Certificates are for S3. The embedded etcd, and workers that cannot lead, need a temporary folder.
RUN install -D -m 644 -t /image/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt && install -d -m 1777 /image/tmp

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/bin/gradmesh"]
