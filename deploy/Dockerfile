# The one image of every VITAL service. Layers go from the slowest to change to the quickest.
FROM python:3.11-slim-bookworm AS pins
COPY pyproject.toml constraints.txt ./
RUN grep '^torch==' constraints.txt > torch.txt \
    && python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
    > requirements.txt


FROM python:3.11-slim-bookworm AS dependencies
ENV PATH=/opt/vital/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python -m venv /opt/vital

# The `torch` that pip finds by default is the CUDA build, several gigabytes with its libraries. The CPU build comes
# from pip if a mirror or a folder of wheels offers it, and otherwise from PyTorch's own index, which uv knows.
ARG TORCH=cpu
COPY --from=pins torch.txt /opt/vital/
RUN pin=$(cat /opt/vital/torch.txt) \
    && case "$TORCH" in \
        cuda) pip install --no-deps "torch===${pin#torch==}" ;; \
        cpu) pip install --no-deps "$pin+cpu" 2>/dev/null || { \
            pip install --target /tmp/uv uv==0.14.0 \
            && /tmp/uv/bin/uv pip install --python /opt/vital --no-cache --no-deps --compile-bytecode \
                --torch-backend cpu "$pin+cpu" \
            && rm -r /tmp/uv; } ;; \
        *) echo "TORCH is '$TORCH'; use cpu or cuda" >&2; exit 2 ;; \
    esac

COPY --from=pins requirements.txt constraints.txt /opt/vital/
RUN pip install --requirement /opt/vital/requirements.txt --constraint /opt/vital/constraints.txt


FROM dependencies
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home vital && install -d -o vital -g vital -m 700 /data /secret /redis
COPY pyproject.toml /tmp/source/
COPY configs /tmp/source/configs
COPY shared /tmp/source/shared
COPY services /tmp/source/services
RUN pip install --no-index --no-build-isolation /tmp/source && rm -r /tmp/source

USER 10001:10001
WORKDIR /home/vital
ENV VITAL_HOME=/data VITAL_SECRET_FILE=/secret/secret VITAL_HEALTH_FILE=/tmp/healthy PYTHONUNBUFFERED=1
# A service renews this file for as long as it passes its own check. Starting Python to ask would cost more
# CPU than the idle service does.
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s --retries=2 \
    CMD find "$VITAL_HEALTH_FILE" -newermt '-15 seconds' | grep -q .
CMD ["vital", "--help"]
