// Fills triangles through a depth buffer. WebGL is missing where there is no GPU, and sorting faces back to front
// fails where bodies interlock, as a gripper and the thing it holds do.
class Raster {
  constructor(width, height) {
    this.image = new ImageData(width, height);
    this.pixels = new Uint32Array(this.image.data.buffer);
    this.nearness = new Float32Array(width * height); // 1 / distance, which is linear across the screen; 0 is empty
  }

  clear() {
    this.pixels.fill(0);
    this.nearness.fill(0);
  }

  // Corners are [x, y, nearness]. A decal recolours what is already drawn, whatever its depth.
  fill(a, b, c, [red, green, blue], decal = false) {
    if (!(a[2] > 0 && b[2] > 0 && c[2] > 0)) return; // behind the camera
    if (a[1] > b[1]) [a, b] = [b, a];
    if (b[1] > c[1]) [b, c] = [c, b];
    if (a[1] > b[1]) [a, b] = [b, a];
    const { pixels, nearness } = this, { width, height } = this.image;
    const color = (255 << 24) | (blue << 16) | (green << 8) | red;
    const area = (b[0] - a[0]) * (c[1] - a[1]) - (c[0] - a[0]) * (b[1] - a[1]);
    if (area === 0) return;
    const perX = ((b[2] - a[2]) * (c[1] - a[1]) - (c[2] - a[2]) * (b[1] - a[1])) / area;
    const perY = ((c[2] - a[2]) * (b[0] - a[0]) - (b[2] - a[2]) * (c[0] - a[0])) / area;
    const crossing = (p, q, y) => p[0] + ((q[0] - p[0]) * (y - p[1])) / (q[1] - p[1]);
    for (let y = Math.max(0, Math.ceil(a[1])); y < c[1] && y < height; y++) {
      const long = crossing(a, c, y), short = y < b[1] ? crossing(a, b, y) : crossing(b, c, y);
      const left = Math.max(0, Math.ceil(Math.min(long, short)));
      const end = y * width + Math.min(width, Math.ceil(Math.max(long, short)));
      let near = a[2] + perX * (left - a[0]) + perY * (y - a[1]);
      for (let i = y * width + left; i < end; i++, near += perX) {
        if (decal) {
          if (nearness[i] > 0) pixels[i] = color;
        } else if (near > nearness[i]) {
          nearness[i] = near;
          pixels[i] = color;
        }
      }
    }
  }
}
