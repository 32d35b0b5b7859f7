# `docker build -f Containerfile -t segue .` builds from source. `make image` uses the binary of `make build` instead.
ARG BUILDER=rust:1.95-bookworm

FROM $BUILDER AS build
ARG PROFILE=release
WORKDIR /source
COPY . .
RUN scripts/setup build && cargo build --locked --profile "$PROFILE" \
    && scripts/package root "target/$PROFILE/segue" /built

FROM scratch AS built
COPY --from=build /built/ /

FROM scratch
COPY --from=built /root/ /
# The group is root's, which is the one that OpenShift gives its users.
COPY --from=built --chown=65532:0 /state/ /var/lib/
LABEL org.opencontainers.image.title=Segue \
      org.opencontainers.image.description="A gateway for Presto and Trino fleets"
ENV PATH=/usr/bin SEGUE_BIND=0.0.0.0 STATE_DIRECTORY=/var/lib/segue TMPDIR=/var/lib/segue
USER 65532:65532
VOLUME /var/lib/segue
EXPOSE 8080 8090
ENTRYPOINT ["/usr/bin/segue", "serve"]
