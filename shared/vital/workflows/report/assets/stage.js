// Draws one frame of the scene: the table, the shadows on it, then the shaded bodies.
const minus = (a, b) => [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const rows = (flat, size) => Array.from({ length: flat.length / size }, (_, i) => flat.slice(i * size, (i + 1) * size));

const SUN = [0.25, -0.2, 0.947];
const TABLE = [226, 218, 204], GRID = [207, 198, 182], SHADOW = [184, 176, 163];
const SQUARE = 0.1; // metres between grid lines
const REACH = 2; // metres from the origin that the camera covers, so that an object thrown away cannot shrink the scene

function transformed(points, [x, y, z, ...quaternion]) {
  return points.map((point) => {
    const once = cross(quaternion, point), twice = cross(quaternion, once);
    return [x, y, z].map((shift, i) => shift + point[i] + 2 * (quaternion[3] * once[i] + twice[i]));
  });
}

class Stage {
  constructor(scene) {
    const unpack = (flat, size) => rows(flat.map((value) => value / scene.units), size);
    this.bodies = scene.bodies.map(({ color, vertices, triangles, poses }) => (
      { color, vertices: unpack(vertices, 3), triangles: rows(triangles, 3), poses: unpack(poses, 7) }
    ));
    // The table and the camera take in everything that happens, sampled over the rollout.
    const low = [0, 0, 0], high = [0, 0, 0];
    for (const { vertices, poses } of this.bodies) {
      for (let frame = 0; frame < poses.length; frame += Math.ceil(poses.length / 20)) {
        for (const point of transformed(vertices, poses[frame])) {
          if (Math.hypot(...point) > REACH) continue;
          point.forEach((value, i) => ([low[i], high[i]] = [Math.min(low[i], value), Math.max(high[i], value)]));
        }
      }
    }
    this.low = low.map((value) => (Math.floor(value / SQUARE) - 1) * SQUARE);
    this.high = high.map((value) => (Math.ceil(value / SQUARE) + 1) * SQUARE);
    this.target = [(low[0] + high[0]) / 2, (low[1] + high[1]) / 2, 0.35 * high[2]];
    this.radius = Math.hypot(this.high[0] - this.low[0], this.high[1] - this.low[1], 1.5 * high[2]) / 2;
  }

  draw(raster, frame, { azimuth, elevation }) {
    const { width, height } = raster.image;
    const back = [Math.cos(azimuth) * Math.cos(elevation), Math.sin(azimuth) * Math.cos(elevation), Math.sin(elevation)];
    const right = [-Math.sin(azimuth), Math.cos(azimuth), 0], up = cross(back, right);
    const eye = this.target.map((value, i) => value + 4 * this.radius * back[i]);
    // Seen from above, the table needs more of the height.
    const focal = Math.min(2.15 * width, (3.1 - 1.1 * Math.sin(elevation)) * height);
    const project = (point) => {
      const offset = minus(point, eye), near = -1 / dot(offset, back);
      return [width / 2 + focal * near * dot(offset, right), height / 2 - focal * near * dot(offset, up), near];
    };
    const bodies = this.bodies.map((body) => (
      { ...body, world: transformed(body.vertices, body.poses[Math.min(frame, body.poses.length - 1)]) }
    ));

    raster.clear();
    this.drawTable(raster, project);
    for (const { world, triangles } of bodies) {
      const cast = world.map(([x, y, z]) => project([x - (z * SUN[0]) / SUN[2], y - (z * SUN[1]) / SUN[2], 0]));
      for (const [a, b, c] of triangles) {
        if (world[a][2] > 0) raster.fill(cast[a], cast[b], cast[c], SHADOW, true);
      }
    }
    for (const { world, triangles, color } of bodies) {
      const screen = world.map(project);
      for (const [a, b, c] of triangles) {
        const normal = cross(minus(world[b], world[a]), minus(world[c], world[a]));
        if (dot(normal, minus(eye, world[a])) <= 0) continue;
        // A lamp at the camera keeps the sides that the sun misses readable.
        const light = 0.5 + (0.3 * dot(normal, SUN) + 0.36 * dot(normal, back)) / Math.sqrt(dot(normal, normal));
        raster.fill(screen[a], screen[b], screen[c], color.map((part) => Math.min(255, part * light)));
      }
    }
  }

  drawTable(raster, project) {
    const rectangle = (x0, y0, x1, y1, color, decal) => {
      // Sunk by a millimetre, so that a flat thing lying on it stays in front.
      const [a, b, c, d] = [[x0, y0], [x1, y0], [x1, y1], [x0, y1]].map(([x, y]) => project([x, y, -0.001]));
      raster.fill(a, b, c, color, decal);
      raster.fill(a, c, d, color, decal);
    };
    const [x0, y0] = this.low, [x1, y1] = this.high, half = 0.002;
    rectangle(x0, y0, x1, y1, TABLE, false);
    for (let x = x0; x < x1 + half; x += SQUARE) rectangle(x - half, y0, x + half, y1, GRID, true);
    for (let y = y0; y < y1 + half; y += SQUARE) rectangle(x0, y - half, x1, y + half, GRID, true);
  }
}
