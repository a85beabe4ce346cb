function draws = gamrnd(shapes, scale, varargin)
% Octave keeps this MATLAB function in a package. VBA gives it a shape for every draw.
draws = scale * randg(shapes);
end
