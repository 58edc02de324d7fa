"""YOLOX in plain numpy and OpenCV, as a reference for our graphs."""

import cv2
import numpy as np
import onnxruntime

SIDE = 416
GRID = np.array(
    [(x, y, s) for s in (8, 16, 32) for y in range(SIDE // s) for x in range(SIDE // s)], np.float32
)


class PlainYolox:
    def __init__(self, file):
        self.session = onnxruntime.InferenceSession(file)

    def __call__(self, frame, least_score):
        """Corners, scores and classes, the surest first."""
        scale = SIDE / max(frame.shape[:2])
        small = cv2.resize(frame, (int(frame.shape[1] * scale), int(frame.shape[0] * scale)))
        image = np.full((SIDE, SIDE, 3), 114, np.uint8)
        image[: small.shape[0], : small.shape[1]] = small
        [[table]] = self.session.run(None, {"images": image.transpose(2, 0, 1)[None].astype(np.float32)})
        scores = table[:, 4] * table[:, 5:].max(1)
        kept = scores >= least_score
        table, grid, scores = table[kept], GRID[kept], scores[kept]
        classes = table[:, 5:].argmax(1)
        sides = np.exp(table[:, 2:4]) * grid[:, 2:] / scale
        corners = (table[:, :2] + grid[:, :2]) * grid[:, 2:] / scale - sides / 2
        boxes = np.hstack([corners, sides]).tolist()
        order = np.array(cv2.dnn.NMSBoxesBatched(boxes, scores.tolist(), classes.tolist(), 0, 0.45), int)
        order = order[np.argsort(-scores[order])]
        edges = np.hstack([corners, corners + sides]).clip(0, frame.shape[1::-1] * 2)
        return edges[order], scores[order], classes[order]
