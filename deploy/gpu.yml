# Train on an NVIDIA GPU: docker compose -f docker-compose.yml -f deploy/gpu.yml up
services:
  trainer:
    image: ${VITAL_IMAGE:-vital-robotics}-cuda
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args: {TORCH: cuda}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
