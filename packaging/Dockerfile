# `make image` builds this. The context is an unpacked tarball, or the like.

# Its C and C++ libraries must be at least as new as those that the programs were built with.
ARG BASE=debian:13-slim
FROM $BASE

COPY bin/tenure bin/tenure-watchdog /usr/local/bin/
COPY share/doc/tenure/copyright /usr/local/share/doc/tenure/
RUN tenure --version && install -d -m 700 -o 65532 -g 65532 /var/lib/tenure

ENV TENURE_DATA_DIR=/var/lib/tenure
USER 65532:65532
EXPOSE 7400
ENTRYPOINT ["tenure"]
# From inside a container, the watchdog cannot reach the host's other containers.
CMD ["agent", "--runtime=none"]
