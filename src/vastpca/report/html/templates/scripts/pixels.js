// Paints many points straight into an image. Unlike WebGL, this is quick without a graphics card.

class Pixels {
  /** `ratio` is the number of the image's pixels to one of the page's. */
  constructor(width, height, ratio) {
    this.ratio = ratio;
    this.image = new ImageData(Math.round(width * ratio), Math.round(height * ratio));
    this.image.data.fill(255);
  }

  /** Set the size of the dots that follow, and how much of what lies below each one hides. */
  useDot(radius, opacity) {
    const size = radius * this.ratio;
    const reach = Math.ceil(size);
    [this.offsets, this.weights] = [[], []];
    for (let down = -reach; down <= reach; down++) {
      for (let right = -reach; right <= reach; right++) {
        const covered = Math.min(size + 0.5 - Math.hypot(right, down), 1);
        if (covered <= 0) continue;
        this.offsets.push(4 * (down * this.image.width + right));
        this.weights.push(covered * opacity);
      }
    }
  }

  dot(x, y, rgb) {
    const { offsets, weights, ratio, image } = this;
    const bytes = image.data;
    const centre = 4 * (Math.floor(y * ratio) * image.width + Math.floor(x * ratio));
    for (let at = 0; at < offsets.length; at++) {
      const pixel = centre + offsets[at];
      for (let channel = 0; channel < 3; channel++) {
        bytes[pixel + channel] += (rgb[channel] - bytes[pixel + channel]) * weights[at];
      }
    }
  }

  /** Shade each pixel by the logarithm of the number of points in it. */
  density({ x, y }, frame) {
    const { width, height, data: bytes } = this.image;
    const counts = new Uint32Array(width * height);
    const cellOf = (left, top) => Math.floor(top) * width + Math.floor(left);
    for (let row = 0; row < x.length; row++) {
      const [left, top] = [frame.x.toPixel(x[row]), frame.y.toPixel(y[row])];
      if (frame.contains(left, top)) counts[cellOf(left, top)]++;
    }
    const densest = Math.log1p(rangeOf(counts)[1]);
    for (let pixel = 0; pixel < counts.length; pixel++) {
      const count = counts[cellOf((pixel % width) / this.ratio, pixel / width / this.ratio)];
      if (count) bytes.fill(225 - (150 * Math.log1p(count)) / densest, 4 * pixel, 4 * pixel + 3);
    }
  }

  toCanvas() {
    const canvas = html("canvas", { width: this.image.width, height: this.image.height });
    canvas.getContext("2d").putImageData(this.image, 0, 0);
    return canvas;
  }
}

const rgbOf = (color) => [1, 3, 5].map((at) => parseInt(color.slice(at, at + 2), 16));
