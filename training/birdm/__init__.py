"""BiRDM: an image is unknown where a decoder, taught only known images, fails to rebuild its features."""
