"""Lloyd's algorithm. One call assigns every point to its nearest centre, and stores no distances."""

import argparse

import torch

import evtc

# The squared distance is |x|^2 - 2 x.c + |c|^2, and the first term is the same for every centre.
assign = evtc.gemm("nearest = argmin(norms - 2.0 * accum, dim=-1)")


def nearest_centres(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    return assign(points, centres.T, norms=centres.float().square().sum(dim=1))


def moved_centres(points: torch.Tensor, centres: torch.Tensor, nearest: torch.Tensor) -> torch.Tensor:
    sums = torch.zeros_like(centres, dtype=torch.float).index_add_(0, nearest, points.float())
    counts = torch.bincount(nearest, minlength=len(centres))[:, None]
    return torch.where(counts > 0, sums / counts, centres).to(centres.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    count, clusters, width = (500, 12, 16) if arguments.small else (262144, 1024, 128)

    torch.manual_seed(0)
    points = torch.randn(count, width, device=arguments.device).half()
    centres = points[:clusters]
    for _ in range(10):
        centres = moved_centres(points, centres, nearest_centres(points, centres))

    distances = torch.cdist(points.float(), centres.float())
    chosen = distances.gather(1, nearest_centres(points, centres)[:, None].long())[:, 0]
    torch.testing.assert_close(chosen, distances.amin(dim=1), rtol=1e-4, atol=1e-2)
    print(f"mean distance to the nearest centre {chosen.mean():.4f}: agrees with PyTorch")


if __name__ == "__main__":
    main()
