"""What WeLIS and MulMON share: slots that are decoded to a spatial Gaussian mixture, from viewpoint vectors."""
