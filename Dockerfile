# Untested: this has never been built. docs/operations.md says how to run it.
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path server --root /built

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home tarn && install -d -o tarn /warehouse
COPY --from=build /built/bin/tarn /usr/local/bin/
USER tarn
WORKDIR /home/tarn
ENV TARN_LISTEN=0.0.0.0:5439
VOLUME /warehouse
EXPOSE 5439
ENTRYPOINT ["tarn"]
CMD ["serve", "--warehouse", "/warehouse"]
