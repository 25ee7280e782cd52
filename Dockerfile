FROM python:3.11.14-slim-bookworm AS build
WORKDIR /src
COPY constraints.txt pyproject.toml README.md ./
COPY topology topology
COPY scheduler scheduler
COPY berth berth
COPY deploy/install.sh deploy/
RUN sh deploy/install.sh /opt/berth

FROM python:3.11.14-slim-bookworm
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:$PATH BERTH_KERNEL_CACHE=/opt/berth/kernels NUMBA_CPU_NAME=generic
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["berth"]
CMD ["--help"]
